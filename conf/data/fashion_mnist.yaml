name: fashion_mnist
augment:
  crop: pad
  crop_padding: 2
  flip: 0.5

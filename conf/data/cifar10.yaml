name: cifar10
batch_size: 128
augment:
  crop: pad
  flip: 0.5

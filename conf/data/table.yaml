name: table
batch_size: 32
augment:
  crop: random_resized
  flip: 0.5

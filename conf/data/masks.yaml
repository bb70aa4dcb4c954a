name: masks
batch_size: 8
augment:
  scale: 0.25
  flip: 0.5
  jitter: 0.2

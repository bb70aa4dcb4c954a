# @package _global_
# Blood cells in Pascal VOC's layout, given as data.root. From scratch, and short enough for a CPU.
defaults:
  - override /model: yolov5n
  - override /data: voc
  - override /optimizer: adamw
  - override /schedule: cosine

data:
  size: 192
  width: 256
  batch_size: 8
  augment:
    scale: 0.25
    jitter: 0.2
optimizer:
  lr: 0.004
  weight_decay: 0.05
  decay_vectors: false
schedule:
  warmup_epochs: 2
train:
  epochs: 50
  validate_every: 10
  log_every: 25
checkpoint:
  every_epochs: 5

# @package _global_
# The standard recipe, published with 76.5% top-1. It has not been run to the end with unitrain.
defaults:
  - override /model: resnet50
  - override /data: list
  - override /optimizer: momentum
  - override /schedule: step

data:
  size: 224
  batch_size: 256
  workers: 8
optimizer:
  lr: 0.1
  weight_decay: 0.0001
schedule:
  milestones: [30, 60, 90]
train:
  epochs: 120
  log_every: 100
checkpoint:
  every: 1000

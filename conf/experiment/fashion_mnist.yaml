# @package _global_
# The small network on all of Fashion-MNIST.
defaults:
  - override /model: small_cnn
  - override /data: fashion_mnist
  - override /optimizer: nesterov
  - override /schedule: cosine

data:
  batch_size: 128
  augment:
    crop: none
optimizer:
  lr: 0.05
  weight_decay: 0.0005
schedule:
  warmup_epochs: 0.5
train:
  epochs: 8
  label_smoothing: 0.1
  log_every: 100

# @package _global_
# A short schedule that a CPU can finish. The paper trains for about 160 epochs.
defaults:
  - override /model: resnet20
  - override /data: cifar10
  - override /optimizer: nesterov
  - override /schedule: one_cycle

optimizer:
  lr: 0.2
  weight_decay: 0.0005
train:
  epochs: 7
  log_every: 50

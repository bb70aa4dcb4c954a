# @package _global_
# After the published recipe, which reaches 0.374 mAP. It has not been run to the end with unitrain.
defaults:
  - override /model: yolov5s
  - override /data: coco
  - override /optimizer: nesterov
  - override /schedule: linear

data:
  size: 640
  batch_size: 64
  workers: 8
detection:
  anchors: [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198], [373, 326]]
optimizer:
  lr: 0.01
  momentum: 0.937
  weight_decay: 0.0005
  decay_vectors: false
schedule:
  warmup_epochs: 3
train:
  epochs: 300
  ema: 0.9999
  clip_norm: 10
  validate_every: 5
  log_every: 100
checkpoint:
  every: 1000

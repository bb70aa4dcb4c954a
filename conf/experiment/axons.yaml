# @package _global_
# Axons and myelin in electron micrographs of rats' spinal cords (AxonDeepSeg's SEM data, MIT).
# data.root is a folder of images/ and masks/. Short enough for a CPU.
defaults:
  - override /model: unet
  - override /data: masks
  - override /optimizer: adamw
  - override /schedule: cosine

model:
  pretrained: timm/resnet18.a1_in1k
  # Three blocks, so the encoder ends before its last and largest stage.
  decoder: [64, 32, 16]
data:
  mask_values: [0, 127, 255]
  mask_names: [background, myelin, axon]
  size: 192
  batch_size: 8
  augment:
    scale: 0.4
    vertical_flip: 0.5
    jitter: 0.4
optimizer:
  lr: 0.003
  decay_vectors: false
  lr_scales: {"encoder.*": 0.3}
schedule:
  warmup_ratio: 0.05
train:
  epochs: 5
  validate_every: 5

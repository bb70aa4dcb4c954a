# @package _global_
# Fine-tunes the last stage of an ImageNet ResNet-50 on a folder of photos, given as data.root.
defaults:
  - override /model: resnet50
  - override /data: folder
  - override /optimizer: adamw
  - override /schedule: cosine

model:
  pretrained: timm/resnet50.a1_in1k
  freeze: ["conv1.*", "bn1.*", "layer1.*", "layer2.*", "layer3.*"]
data:
  val_every: 5
  augment:
    crop_area: [0.5, 1.0]
optimizer:
  lr: 0.001
  decay_vectors: false
  lr_scales:
    fc.*: 10
schedule:
  warmup_epochs: 0.2
train:
  epochs: 3
  log_every: 5

# @package _global_
# Fine-tunes a small BERT on the 77 intents of BANKING77 (Casanueva et al. 2020, CC BY 4.0).
# data.root is a folder with its train.csv and test.csv.
defaults:
  - override /data: text
  - override /optimizer: adamw
  - override /schedule: cosine

model:
  pretrained: sentence-transformers/all-MiniLM-L6-v2
data:
  max_length: 64
optimizer:
  lr: 0.0003
schedule:
  warmup_ratio: 0.1
train:
  epochs: 3
  clip_norm: 1.0
  recompute: false

name: labelme
batch_size: 16
augment:
  mosaic: 1.0
  scale: 0.5
  translate: 0.1
  flip: 0.5
  jitter: 0.4
  hue: 0.015

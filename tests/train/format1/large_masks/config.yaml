backend: paddle
device: cpu
mode: graph
seed: 0
optimizer:
  name: adamw
  lr: 0.01
  weight_decay: 0.01
  decay_vectors: true
  lr_scales: {}
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
schedule:
  name: constant
  warmup_epochs: 0.0
train:
  epochs: 1
  validate_every: 1
  stop_after: 2
  log_every: 1
  label_smoothing: 0.0
  accumulate: 1
  clip_norm: null
  ema: null
  patience: null
  deterministic: null
  amp: O0
  dtype: float16
  jit_level: O0
  prefetch: true
  sync_bn: false
  detect_anomaly: false
  profile: false
  sanity: false
checkpoint:
  every: null
  every_epochs: 1
  keep: 2
  load: best
  ema: true

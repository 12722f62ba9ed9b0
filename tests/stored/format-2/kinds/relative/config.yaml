seed: 0
data:
  name: null
  root: null
  download: true
  path: folders
  label: null
  columns:
    path: null
    label: null
    split: null
    group: null
  image_dir: null
  subfolders: null
  multi_label: null
  value_range: null
  duplicates: warn
  image_size: null
  resize: stretch
  crop: null
  channels: null
  background: white
  skip_unreadable: false
  standardize: none
  augment:
    shift: 2
    flip: false
    translate: 0.0
    rotate: 0.0
    scale: 0.0
    shear: 0.0
    brightness: 0.0
    contrast: 0.0
    erase: 0.0
  val_fraction: 0.0
  test_fraction: 0.15
  folds: null
  train_limit: null
  test_limit: null
  balance: none
model:
  name: hitnet
  init_from: null
  decoder: dense
  decoder_widths:
  - 2
  decoder_norm: false
  decoder_resolution: 4
  filters: 2
  class_dim: 4
loss:
  reconstruction_weight: 0.0005
  reconstruction_pixels: 784
train:
  epochs: null
  max_steps: 14
  batch_size: 8
  accumulate: 1
  optimizer: adam
  lr: 0.001
  schedule: exponential
  decay_rate: 0.96
  decay_steps: 2000
  min_lr: 1.0e-06
  weight_decay: 0.0
  average_decay: 0.0
  refit_steps: 0
  validate_every: null
  patience: null
  target_accuracy: null
  log_every: 10
  checkpoint_every: 5000
  checkpoint_minutes: 3.0
tta:
  flip: false
  shift: 0
runtime:
  device: cpu
  precision: auto
  threads: null
  kernels: auto
  deterministic: false
  triton: true
  cuda_graph: true
published:
  accuracy: null
  source: null

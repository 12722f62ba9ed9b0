seed: 0
data:
  name: null
  root: null
  download: true
  path: folders
  label: null
  task: motions
  input: null
  columns:
    path: null
    label: null
    split: null
    group: null
  image_dir: null
  sheet: null
  pattern: null
  exclude: null
  lists:
    train: null
    val: null
    test: null
  resplit: false
  label_map: null
  subfolders: null
  value_range: null
  channel_axis: null
  bands: null
  duplicates: warn
  image_size:
  - 10
  - 10
  resize: stretch
  crop: null
  channels: null
  background: white
  skip_unreadable: false
  augment:
    shift: 0
    flip: false
    translate: 0.0
    rotate: 0.0
    scale: 0.0
    shear: 0.0
    brightness: 0.0
    contrast: 0.0
    erase: 0.0
  val_fraction: 0.02
  test_fraction: 0.15
  folds: null
  split_seed: null
  train_limit: null
  test_limit: null
model:
  name: transforming
  init_from: null
  motion: affine
  max_shift: 2.0
  capsules: 2
  recognition_units: 3
  generation_units: 3
  equivariance_weight: 10.0
loss: {}
train:
  epochs: null
  max_steps: 14
  batch_size: 8
  accumulate: 1
  optimizer: adam
  lr: 0.01
  schedule: triangle
  warmup: 0.02
  weight_decay: 0.0
  average_decay: 0.0
  validate_every: null
  log_every: 100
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
  compile: auto
  cuda_graph: true
published:
  accuracy: null
  source: null

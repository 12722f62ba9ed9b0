seed: 0
data:
  name: null
  root: null
  download: true
  path: clouds.npz
  label: null
  input: points
  points: 12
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
  image_size: null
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
  val_fraction: 0.1
  test_fraction: 0.15
  folds: null
  split_seed: null
  train_limit: null
  test_limit: null
model:
  name: canonical
  init_from: null
  capsules: 3
  width: 4
  blocks: 0
  decoder_widths:
  - 4
  equivariance_weight: 5.0
  invariance_weight: 1.0
  equilibrium_weight: 0.0002
  localisation_weight: 1.0
  canonical_weight: 1.0
  reconstruction_weight: 1.0
loss: {}
train:
  epochs: null
  max_steps: 14
  batch_size: 8
  accumulate: 1
  optimizer: adam
  lr: 0.001
  schedule: triangle
  warmup: 0.02
  weight_decay: 0.0
  average_decay: 0.0
  validate_every: 1000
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

seed: 0
data:
  name: null
  root: null
  download: true
  path: folders/list.csv
  label: null
  task: null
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
  uncertain: null
  subfolders: null
  multi_label: false
  value_range: null
  channel_axis: null
  duplicates: warn
  image_size: null
  resize: stretch
  crop: null
  channels: null
  background: white
  skip_unreadable: false
  standardize: dataset
  augment:
    shift: 0
    flip: false
    translate: 0.08
    rotate: 8.0
    scale: 0.1
    shear: 0.0
    brightness: 0.0
    contrast: 0.0
    erase: 0.0
  val_fraction: 0.1
  test_fraction: 0.15
  folds: null
  train_limit: null
  test_limit: null
  balance: none
model:
  name: fast
  init_from: null
  decoder: dense
  decoder_widths:
  - 2
  decoder_norm: true
  decoder_resolution: 4
  primary_types: 1
  primary_dim: 4
  class_dim: 4
  hidden_capsules: []
  routing: dynamic
  routing_iterations: 3
  learned_priors: false
  none_of_the_above: false
  routing_bias: false
  share_transforms: false
  widths:
  - 4
  - 4
  strides:
  - 2
  - 4
  downsample: stride
  largest_grid: 36
  backbone: null
  head: capsules
loss:
  reconstruction_weight: 0.0005
  reconstruction_pixels: 784
train:
  epochs: null
  max_steps: 24
  batch_size: 8
  accumulate: 1
  optimizer: muon
  lr: 0.006
  schedule: one-cycle
  warmup: 0.15
  weight_decay: 0.05
  average_decay: 0.0
  refit_steps: 1000
  validate_every: 4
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
  compile: auto
  cuda_graph: true
published:
  accuracy: null
  source: null

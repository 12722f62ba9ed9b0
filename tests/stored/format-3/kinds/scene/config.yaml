seed: 0
data:
  name: null
  root: null
  download: true
  path: scene.npz
  label: null
  task: null
  input: scene
  columns:
    path: null
    label: null
    split: null
    group: null
  image_dir: null
  sheet: null
  pattern: null
  exclude: null
  scene:
    patch: 3
    labels: null
    test_labels: null
    unlabelled: null
    split: random
  lists:
    train: null
    val: null
    test: null
  resplit: false
  label_map: null
  uncertain: null
  subfolders: null
  multi_label: null
  value_range: null
  channel_axis: null
  bands: all
  shown_bands: null
  array: null
  duplicates: warn
  image_size: null
  resize: stretch
  crop: null
  background: white
  skip_unreadable: false
  standardize: dataset
  augment:
    shift: 0
    flip: true
    translate: 0.0
    rotate: 0.0
    scale: 0.0
    shear: 0.0
    brightness: 0.0
    contrast: 0.0
    erase: 0.0
  val_fraction: 0.15
  test_fraction: 0.3
  folds: null
  split_seed: null
  train_limit: null
  test_limit: null
  balance: none
model:
  name: fast
  init_from: null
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
  transform_lr_scale: 1.0
  squash: null
  widths:
  - 4
  strides:
  - 2
  downsample: stride
  largest_grid: 36
  spectral_width: 2
  backbone: null
  head: capsules
loss:
  function: null
  margins: null
  reconstruction_weight: 0.0
train:
  epochs: null
  max_steps: 14
  batch_size: 8
  accumulate: 1
  optimizer: muon
  lr: 0.006
  schedule: one-cycle
  warmup: 0.15
  weight_decay: 0.05
  average_decay: 0.0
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
  compile: auto
  cuda_graph: true
published:
  accuracy: null
  source: null

seed: 0
data:
  name: null
  root: null
  download: true
  path: sounds
  label: null
  task: null
  input: signals
  columns:
    path: null
    label: null
    split: null
    group: null
  image_dir: null
  sheet: null
  pattern: null
  exclude: null
  signals:
    window: 32
    hop: null
    channels: null
  lists:
    train: null
    val: null
    test: null
  resplit: false
  label_map: null
  uncertain: null
  subfolders: null
  multi_label: null
  channel_axis: null
  duplicates: warn
  skip_unreadable: false
  standardize: dataset
  augment:
    shift: 0
    translate: 0.03
    scale: 0.0
    erase: 0.0
    gain: 0.2
    offset: 0.2
    noise: 0.0
  val_fraction: 0.15
  test_fraction: 0.15
  folds: null
  split_seed: null
  train_limit: null
  test_limit: null
  balance: none
model:
  name: signals
  init_from: null
  decoder: dense
  decoder_widths:
  - 2
  decoder_norm: true
  decoder_resolution: 1024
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
  kernel_size: 7
  largest_grid: 16
  head: capsules
loss:
  reconstruction_weight: 0.005
  reconstruction_pixels: 784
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
  refit_steps: 0
  validate_every: null
  patience: null
  target_accuracy: null
  log_every: 10
  checkpoint_every: 5000
  checkpoint_minutes: 3.0
tta: {}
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

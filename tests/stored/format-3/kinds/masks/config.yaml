seed: 0
data:
  name: null
  root: null
  download: true
  path: masks.npz
  label: null
  task: masks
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
  masks:
    folder: null
    suffix: null
    values: null
    names: null
    ignore: null
    threshold: null
    slice_axis: null
    tile: 384
    min_size: null
  lists:
    train: null
    val: null
    test: null
  resplit: false
  value_range: null
  channel_axis: null
  bands: null
  duplicates: warn
  image_size: null
  crop: null
  channels: null
  background: white
  skip_unreadable: false
  standardize: image
  augment:
    shift: 0
    flip: false
    translate: 0.0
    rotate: 0.0
    scale: 0.0
    shear: 0.0
    brightness: 0.0
    contrast: 0.15
    erase: 0.0
  val_fraction: 0.1
  test_fraction: 0.15
  folds: null
  split_seed: null
  train_limit: null
  test_limit: null
  balance: weights
model:
  name: segment
  init_from: null
  routing: dynamic
  routing_iterations: 3
  decoder_widths:
  - 16
  width: 8
  depth: 1
  head: capsules
loss:
  reconstruction_weight: 0.0005
  reconstruction_pixels: 200
train:
  epochs: null
  max_steps: 14
  batch_size: 8
  accumulate: 1
  optimizer: muon
  lr: 0.01
  schedule: one-cycle
  warmup: 0.15
  weight_decay: 0.01
  average_decay: 0.0
  validate_every: null
  patience: null
  log_every: 10
  checkpoint_every: 5000
  checkpoint_minutes: 3.0
tta:
  flip: false
runtime:
  device: cpu
  precision: float32
  threads: null
  kernels: auto
  deterministic: false
  triton: true
  compile: auto
  cuda_graph: true
published:
  accuracy: null
  source: null

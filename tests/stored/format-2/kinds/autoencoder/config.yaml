seed: 0
data:
  name: null
  root: null
  download: true
  path: folders
  label: null
  clusters: 3
  use_labels: true
  columns:
    path: null
    label: null
    split: null
    group: null
  image_dir: null
  subfolders: null
  value_range: null
  duplicates: warn
  image_size: null
  resize: stretch
  crop: null
  channels: null
  background: white
  skip_unreadable: false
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
  val_fraction: 0.02
  test_fraction: 0.15
  folds: null
  train_limit: null
  test_limit: null
model:
  name: scae
  init_from: null
  objects: 3
  object_dim: 4
  blocks: 1
  heads: 1
  attention_width: 4
  object_inputs: 8
  initial_spread: 0.1
  active_objects: null
  deformation_weight: 10.0
  prior_within_weight: 5.0
  prior_between_weight: 1.4
  widths:
  - 8
  - 8
  - 8
  - 8
  strides:
  - 2
  - 2
  - 1
  - 1
  norm: batch
  parts: 4
  special_features: 2
  template_size: 5
  template_lr_scale: 10.0
  alpha: true
  target: pixels
  pixel_deviation: 1.0
  mask: soft
  posterior_within_weight: 0.7
  posterior_between_weight: 0.2
  invariance_weight: 10.0
  presence: prior
loss: {}
train:
  epochs: null
  max_steps: 14
  batch_size: 8
  accumulate: 1
  optimizer: adam
  lr: 0.002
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
  cuda_graph: true
published:
  accuracy: null
  source: null

seed: 0
data:
  name: mnist-sample
  root: null
  download: true
  path: null
  label: null
  task: null
  input: null
  image_size: null
  resize: stretch
  crop: null
  background: white
  standardize: none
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
  val_fraction: 0.0
  folds: null
  train_limit: 40
  test_limit: 20
  balance: none
model:
  name: capsnet
  init_from: null
  primary_types: 1
  primary_dim: 8
  class_dim: 2
  hidden_capsules: []
  routing: dynamic
  routing_iterations: 3
  learned_priors: false
  none_of_the_above: false
  routing_bias: false
  share_transforms: false
  filters: 2
  padding: valid
  initialization: pytorch
  divide_by_types: false
  norm: none
loss:
  reconstruction_weight: 0.0
train:
  epochs: null
  max_steps: 6
  batch_size: 64
  accumulate: 1
  optimizer: adam
  lr: 0.002
  schedule: one-cycle
  warmup: 0.15
  weight_decay: 0.0
  average_decay: 0.0
  log_every: 10
  checkpoint_every: 5000
  checkpoint_minutes: 3.0
tta:
  flip: false
  shift: 0
runtime:
  device: auto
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

seed: 0
data:
  name: constellations
  root: null
  download: true
  path: null
  label: null
  input: null
  resize: stretch
  crop: null
  background: white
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
  train_limit: null
  test_limit: null
  generated_test_size: 30
model:
  name: constellation
  init_from: null
  objects: 3
  object_dim: 4
  blocks: 1
  heads: 2
  attention_width: 4
  object_inputs: 4
  initial_spread: 0.1
  active_objects: 1.5
  deformation_weight: 0.1
  prior_within_weight: 0.0
  prior_between_weight: 0.0
  votes: 4
  single_points_weight: 0.0
  count_weight: 3.0
  crowding_weight: 2.0
  posterior_within_weight: 1.0
  vote_presence: false
  small_start: true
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

# A small capsule network on MNIST, in a minute or two on a CPU
# From no paper: a modern recipe (see docs/evidence/results.md).
# results/index.yaml has the overrides for two longer runs, which score higher.
data:
  name: mnist
  standardize: dataset
  augment: {translate: 0.08, rotate: 12, scale: 0.12, shear: 0.15}
model:
  name: fast
  widths: [24, 32, 64, 64, 128]
  strides: [2, 2, 1, 1, 2]
  downsample: pool
  decoder_norm: true
loss:
  reconstruction_weight: 0.01
train:
  epochs: 3
  batch_size: 128
  optimizer: muon
  lr: 1.2e-2
  weight_decay: 0.1
  schedule: triangle
  warmup: 0.05
  refit_steps: 1500
runtime:
  precision: fastest

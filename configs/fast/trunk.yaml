# Four convolutions on which heads and routers are compared (docs/evidence/when-capsules-help.md)
# From no paper. It has no augmentation and no decoder, so that only the head differs between runs.
data:
  name: mnist
  standardize: dataset
model:
  name: fast
  widths: [64, 128, 128, 256]
  strides: [2, 2, 1, 2]
  downsample: pool
loss:
  reconstruction_weight: 0
train:
  max_steps: 20000
  batch_size: 64
  optimizer: muon
  lr: 6e-3
  weight_decay: 0.1
  schedule: triangle
  warmup: 0.05

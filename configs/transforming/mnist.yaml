# The transforming auto-encoder, where capsules began: it learns poses from shifts, without labels
# The paper's sizes (Hinton, Krizhevsky and Wang 2011), with our recipe and one loss term of our own.
# model.motion=affine also turns, scales and shears the images.
data:
  name: mnist
  task: motions
  val_fraction: 0.02
model:
  name: transforming
  equivariance_weight: 10
train:
  max_steps: 2000
  batch_size: 64
  lr: 1e-2
  schedule: triangle
  warmup: 0.02
  log_every: 100

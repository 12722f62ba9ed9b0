# A stacked capsule autoencoder for a CPU: clusters of MNIST, or of your own images, without labels
# From no paper: a smaller model with batch norm and Adam. Aims at 80%, and 96% with a linear probe.
data:
  name: mnist
  clusters: 10
  augment: {shift: 2}
model:
  name: scae
  widths: [64, 64, 64, 64]
  norm: batch
  parts: 24
  objects: 24
  object_inputs: 128
  mask: soft
  initial_spread: 0.1
  template_lr_scale: 10
  prior_between_weight: 1.4
train:
  max_steps: 20000
  batch_size: 64
  lr: 1e-3
  schedule: triangle
  warmup: 0.02
  log_every: 100

# A stacked capsule autoencoder for a CPU: clusters of MNIST, or of your own images, without labels
# From no paper: a smaller model with batch norm, Adam and one loss term of our own
# (docs/evidence/departures.md).
data:
  name: mnist
  clusters: 10
  val_fraction: 0.02
  augment: {shift: 2}
model:
  name: scae
  widths: [32, 64, 64, 64]
  norm: batch
  parts: 16
  objects: 20
  blocks: 2
  attention_width: 32
  object_inputs: 64
  mask: soft
  initial_spread: 0.1
  template_lr_scale: 10
  prior_within_weight: 5
  prior_between_weight: 1.4
  invariance_weight: 10
train:
  max_steps: 9000
  batch_size: 64
  lr: 2e-3
  schedule: triangle
  warmup: 0.02
  log_every: 100

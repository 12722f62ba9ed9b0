# The paper's CapsNet on real digits that come with capsctl: a few minutes, and no download
# The recipe suits so short a run: no shifts, a higher rate, the reconstruction weight of the
# authors' code, and a decoder that is refitted at the end.
extends: capsnet/mnist
data:
  name: mnist-sample
  augment: {shift: 0}
model:
  decoder_norm: true
loss:
  reconstruction_weight: 0.01
train:
  epochs: 6
  batch_size: 64
  lr: 2e-3
  schedule: one-cycle
  refit_steps: 1000

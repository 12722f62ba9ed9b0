# A small capsule network on CIFAR-10, in a quarter of an hour on a CPU
# From no paper: a modern recipe (see docs/evidence/results.md). Each test image is also seen
# mirrored and moved by a pixel. It was tuned and measured on a JPEG copy of CIFAR-10, not on the
# original files.
extends: fast/mnist
data:
  name: cifar10
  augment: {translate: 0, rotate: 0, scale: 0, shear: 0, shift: 2, flip: true}
model:
  trunk: airbench
  widths: [32, 64, 128, 128, 192, 192]
  strides: [2, 1, 2, 1, 2, 1]
  share_transforms: true
  decoder_widths: [256, 256]
loss:
  reconstruction_weight: 0.0002
train:
  epochs: 12
  batch_size: 256
  lr: 1.6e-2
  muon_momentum: 0.8
  weight_decay: 0.2
tta:
  flip: true
  shift: 1

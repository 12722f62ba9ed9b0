# A small capsule network on MultiMNIST, two overlapping digits, in about 45 minutes on a CPU
# From no paper: a modern recipe (see docs/evidence/results.md). Each test image is also seen moved
# by a pixel. The crop trims an almost empty margin, for speed.
extends: fast/mnist
data:
  name: multimnist
  crop: 32
  augment: {translate: 0, rotate: 0, scale: 0, shear: 0}
model:
  widths: [32, 64, 128, 128, 128, 128]
  strides: [2, 2, 1, 1, 2, 1]
  primary_types: 16
  decoder_widths: [256, 256]
loss:
  reconstruction_weight: 0.0005
train:
  epochs: 30
  lr: 8e-3
  weight_decay: 0.05
tta:
  shift: 1
runtime:
  precision: auto  # as it was measured. `fastest` is quicker on a processor with bfloat16

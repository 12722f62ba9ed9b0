# A small capsule network on Fashion-MNIST, in 20 minutes on a CPU
# From no paper: a modern recipe (see docs/evidence/results.md). Each test image is also seen
# mirrored and moved by a pixel.
extends: fast/mnist
data:
  name: fashion-mnist
  augment: {translate: 0, rotate: 0, scale: 0, shear: 0, shift: 1, flip: true, erase: 0.25}
model:
  widths: [32, 64, 128, 128, 128]
loss:
  reconstruction_weight: 0.0005
train:
  epochs: 15
  lr: 8e-3
tta:
  flip: true
  shift: 1
runtime:
  precision: auto  # as it was measured. `fastest` is quicker on a processor with bfloat16

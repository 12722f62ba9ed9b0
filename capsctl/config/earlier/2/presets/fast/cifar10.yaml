extends: fast/mnist
data:
  name: cifar10
  augment: {translate: 0, rotate: 0, scale: 0, shear: 0, shift: 2, flip: true, erase: 0.25}
model:
  widths: [32, 64, 128, 128, 192, 192]
  strides: [2, 1, 2, 1, 2, 1]
  class_dim: 32
  decoder_widths: [256, 256]
loss:
  reconstruction_weight: 0.0005
train:
  epochs: 21
  batch_size: 256
  lr: 1e-2
tta:
  flip: true
  shift: 1

# The full-size matrix-capsule network on CIFAR-10, with 256 filters in its first layer
# Aims at the 11.9% error of Hinton, Sabour and Frosst (2018). Departs from the paper as
# em/smallnorb does; the preprocessing is that of capsnet/cifar10.
published: {accuracy: 0.881, source: Hinton et al. 2018}
data:
  name: cifar10
  crop: 24
  standardize: image
  augment: {flip: true, brightness: 0.25, contrast: 0.8}
model:
  name: em
  filters: 256
  primary_types: 32
  conv_types: [32, 32]
loss:
  reconstruction_weight: 0
train:
  epochs: 300
  batch_size: 64
  lr: 3e-3

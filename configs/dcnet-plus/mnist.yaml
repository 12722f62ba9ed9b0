# DCNet++ on MNIST
# Aims at no published figure that we could find.
extends: dcnet-plus/cifar10
data:
  name: mnist
loss:
  reconstruction_pixels: 784
train:
  decay_steps: 938  # an epoch

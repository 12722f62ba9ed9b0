# DCNet++ on MNIST
# We found no published figure for it.
extends: dcnet-plus/cifar10
data:
  name: mnist
loss:
  reconstruction_pixels: 784
train:
  decay_steps: 938  # an epoch

# DCNet on CIFAR-10
# Aims at 82.63% (unchecked).
extends: dcnet/mnist
published: {accuracy: 0.8263, source: "Phaye et al. 2018, unchecked"}
data:
  name: cifar10
  standardize: dataset
train:
  decay_steps: 500  # an epoch

# DCNet++ on SVHN
# Aims at 96.90%.
extends: dcnet-plus/cifar10
published: {accuracy: 0.969, source: "Phaye et al. 2018"}
data:
  name: svhn
train:
  decay_steps: 1145  # an epoch

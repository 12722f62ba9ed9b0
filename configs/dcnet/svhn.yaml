# DCNet on SVHN
# Aims at 95.58% (unchecked).
extends: dcnet/mnist
published: {accuracy: 0.9558, source: "Phaye et al. 2018, unchecked"}
data:
  name: svhn
  standardize: dataset
train:
  decay_steps: 733  # an epoch

# The paper's small CapsNet on SVHN
# Aims at 4.3% error. The paper gives the layer sizes only: the shifts, the standardisation and the
# MNIST schedule are our choice.
extends: capsnet/mnist
published: {accuracy: 0.957, source: Sabour et al. 2017}
data:
  name: svhn
  standardize: image
model:
  filters: 64
  primary_types: 16
  primary_dim: 6
  class_dim: 8

# MLCN2 (MLCN with lanes of type 2) on SVHN
# Aims at no published figure that we could find.
extends: mlcn/mnist
data:
  name: svhn

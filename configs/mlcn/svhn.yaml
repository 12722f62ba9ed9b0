# MLCN2 (MLCN with lanes of type 2) on SVHN
# We found no published figure for it.
extends: mlcn/mnist
data:
  name: svhn

# PathCapsNet with ten paths on SVHN
# We found no published figure for it.
extends: pathcapsnet/mnist
data:
  name: svhn

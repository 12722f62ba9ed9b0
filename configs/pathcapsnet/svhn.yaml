# PathCapsNet with ten paths on SVHN
# Aims at no published figure that we could find.
extends: pathcapsnet/mnist
data:
  name: svhn

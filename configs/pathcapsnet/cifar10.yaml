# PathCapsNet with ten paths on CIFAR-10
# Aims at no published figure that we could find.
extends: pathcapsnet/mnist
data:
  name: cifar10

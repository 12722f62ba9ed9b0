# PathCapsNet with ten paths on CIFAR-10
# We found no published figure for it.
extends: pathcapsnet/mnist
data:
  name: cifar10

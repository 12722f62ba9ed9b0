# PathCapsNet with ten paths on Fashion-MNIST
# We found no published figure for it.
extends: pathcapsnet/mnist
data:
  name: fashion-mnist

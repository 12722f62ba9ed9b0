# PathCapsNet with ten paths on Fashion-MNIST
# Aims at no published figure that we could find.
extends: pathcapsnet/mnist
data:
  name: fashion-mnist

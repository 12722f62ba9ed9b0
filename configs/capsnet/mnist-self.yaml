# CapsNet on MNIST, with self-routing (Hahn et al. 2019)
# No published figure compares: the paper's routing sits on a ResNet.
extends: capsnet/mnist
model:
  routing: self

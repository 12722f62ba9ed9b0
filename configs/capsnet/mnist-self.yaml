# CapsNet on MNIST, with self-routing (Hahn et al. 2019)
# Aims at no published figure: the paper's routing sits on a ResNet.
extends: capsnet/mnist
model:
  routing: self

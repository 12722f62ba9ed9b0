# CapsNet on MNIST, with inverted dot-product attention (Tsai et al. 2020)
# No published figure compares: the paper's routing sits on a ResNet.
extends: capsnet/mnist
model:
  routing: inverted
  routing_iterations: 2

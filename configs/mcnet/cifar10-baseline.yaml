# The plain CapsNet that MCNet is compared with on CIFAR-10
# Aims at the figure that MCNet is "8.7%" above: 70.6% if those are points, 72.9% if not. The paper
# implies both an 8x8 and a 10x10 grid for this model; this is the 10x10 one, of 13.2M parameters.
extends: mcnet/cifar10
model:
  extractor: false
  pooling: none
  decoder: dense

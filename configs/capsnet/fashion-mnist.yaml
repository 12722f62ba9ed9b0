# CapsNet on Fashion-MNIST, with the MNIST recipe
# The paper has no such experiment. Aims at the 92 to 93% that capsule networks usually reach.
extends: capsnet/mnist
data:
  name: fashion-mnist

# MCNet on Fashion-MNIST
# Aims above the 92 to 93% of other capsule networks; we could not confirm the paper's figure.
# Departs from the paper as mcnet/cifar10 does.
extends: mcnet/cifar10
data:
  name: fashion-mnist

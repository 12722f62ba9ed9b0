# MCNet on MNIST
# We could not confirm the paper's figure for this data set. Departs from the paper as mcnet/cifar10
# does.
extends: mcnet/cifar10
data:
  name: mnist

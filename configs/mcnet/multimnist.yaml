# MCNet on MultiMNIST: two overlapping digits, generated from MNIST
# MCNet's paper has no such experiment. This is the data of capsnet/multimnist, whose aim is 95%.
# Departs from the paper as mcnet/cifar10 does.
extends: mcnet/cifar10
data:
  name: multimnist
  augment: {shift: 0}

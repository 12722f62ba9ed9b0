# MCNet on translated MNIST, tested on affNIST's original files
# MCNet's paper has no such experiment. This is the protocol of capsnet/affnist, whose aim is 79%.
# Departs from the paper as mcnet/cifar10 does.
extends: mcnet/cifar10
data:
  name: affnist
  val_fraction: 0.1
  augment: {shift: 0}
train:
  target_accuracy: 0.9923

# MCNet on SVHN
# Aims at no exact figure: we could not confirm the paper's for this data set.
# Departs from the paper as mcnet/cifar10 does.
extends: mcnet/cifar10
data:
  name: svhn

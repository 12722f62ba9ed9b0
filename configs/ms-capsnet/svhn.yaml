# MS-CapsNet on SVHN
# Aims at no published figure that we could find.
extends: ms-capsnet/mnist
data:
  name: svhn

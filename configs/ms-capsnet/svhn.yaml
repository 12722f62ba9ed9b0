# MS-CapsNet on SVHN
# We found no published figure for it.
extends: ms-capsnet/mnist
data:
  name: svhn

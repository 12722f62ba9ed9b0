# A small capsule network on SVHN. Not yet run on the real data
# From no paper, and untuned: the recipe of fast/cifar10 without mirroring, which would spoil digits.
extends: fast/cifar10
data:
  name: svhn
  augment: {flip: false}
train:
  epochs: 10
tta:
  flip: false
  shift: 0

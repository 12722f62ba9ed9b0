# CapsNet on MNIST, with adaptive routing (Ren et al. 2019)
# Aims at no published figure that we could find.
extends: capsnet/mnist
model:
  routing: adaptive

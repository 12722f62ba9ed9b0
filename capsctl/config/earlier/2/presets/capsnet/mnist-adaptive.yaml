# CapsNet on MNIST, with adaptive routing (Ren et al. 2019)
# Aims at no published figure that we could find.
# The rate is our choice: these couplings are larger, and at CapsNet's rate the capsules saturate.
extends: capsnet/mnist
model:
  routing: adaptive
train:
  lr: 1e-4

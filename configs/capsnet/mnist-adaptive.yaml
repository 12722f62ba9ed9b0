# CapsNet on MNIST, with adaptive routing (Ren et al. 2019)
# We found no published figure for it. Its couplings are larger than CapsNet's, so we let its
# transforms start smaller and learn more slowly. Otherwise every capsule saturates.
extends: capsnet/mnist
model:
  routing: adaptive
  transform_lr_scale: auto

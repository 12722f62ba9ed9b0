# Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021) on MNIST
# Aims at the paper's MNIST result, whose exact figure we could not confirm. Departs from it in the
# recipe: larger batches, a one-cycle schedule and our own affine augmentation.
data:
  name: mnist
  augment: {translate: 0.07, rotate: 12, scale: 0.1}
model:
  name: efficient
train:
  epochs: 20
  batch_size: 64
  lr: 3e-3
  schedule: one-cycle

# Efficient-CapsNet on MultiMNIST: two overlapping digits, generated from MNIST
# No published figure compares: the paper's score gives half credit, which `eval` shows beside the
# exact-pair score. Departs from the paper in keeping the MNIST model's layers and our recipe.
extends: efficient/mnist
data:
  name: multimnist
  augment: {translate: 0, rotate: 0, scale: 0}
train:
  epochs: 100

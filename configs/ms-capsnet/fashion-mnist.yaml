# MS-CapsNet on Fashion-MNIST
# Aims at 92.7%.
extends: ms-capsnet/mnist
published: {accuracy: 0.927, source: "Xiang et al. 2018"}
data:
  name: fashion-mnist

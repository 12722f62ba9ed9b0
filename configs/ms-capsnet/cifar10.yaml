# MS-CapsNet on CIFAR-10
# Aims at 75.2%.
extends: ms-capsnet/mnist
published: {accuracy: 0.752, source: "Xiang et al. 2018"}
data:
  name: cifar10

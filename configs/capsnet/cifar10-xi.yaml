# CapsNet with one more convolution on CIFAR-10, after Xi, Bing and Jin (2017)
# Aims at 71.5% for an ensemble of four (seed=0 to 3, then `capsctl eval RUN RUN ...`).
# The added layer's size, and all of the recipe but its 50 epochs, are those of capsnet/mnist.
extends: capsnet/mnist
published: {accuracy: 0.715, source: "Xi et al. 2017, ensemble of 4"}
data:
  name: cifar10
model:
  convolutions: 2
train:
  epochs: 50

# CapsNet trained on translated MNIST and tested on affNIST's original files
# Aims at 79% on affNIST for a model stopped at 99.23% on translated digits. Departs from the paper:
# the stop is judged on held-out training digits, never on test images.
# Without the original files, data.name=affnist-generated tests on a stand-in made from MNIST.
extends: capsnet/mnist
published: {accuracy: 0.79, source: Sabour et al. 2017}
data:
  name: affnist
  val_fraction: 0.1
  augment: {shift: 0}
train:
  target_accuracy: 0.9923

# CapsNet on MultiMNIST: two overlapping digits, generated from MNIST
# Aims at about 5% error on exact pairs. Departs from the paper: pairs are fresh at every step
# instead of 1,000 a digit, and the test set has 10,000 pairs (the paper's size is
# data.generated_test_size=10000000). The run's length and its ten times slower decay are our choice.
extends: capsnet/mnist
published: {accuracy: 0.95, source: "Sabour et al. 2017, about"}
data:
  name: multimnist
  augment: {shift: 0}
train:
  decay_steps: 20000

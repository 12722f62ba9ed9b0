# CapsNet on MNIST, as in the code that Sabour, Frosst and Hinton released
# Aims at 0.25% test error. That code departs from the paper's text, which capsnet/mnist follows, in
# the four ways below (docs/evidence/departures.md). Our decoder keeps PyTorch's initialisation.
extends: capsnet/mnist
published: {accuracy: 0.9975, source: Sabour et al. 2017}
model:
  divide_by_types: true
  initialization: authors
  routing_bias: true
loss:
  reconstruction_weight: 0.01  # their margin loss is half of a mean over the classes

# Matrix capsules with variational Bayes routing on Fashion-MNIST
# Aims at 94.8% (quoted in a survey), with the paper's 16 primary types.
extends: vb/mnist
published: {accuracy: 0.948, source: "Ribeiro et al. 2020, quoted in a survey"}
data:
  name: fashion-mnist
  augment: {flip: true}
model:
  primary_types: 16

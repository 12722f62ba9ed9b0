# Matrix capsules with variational Bayes routing on MNIST, after Ribeiro et al. (2020)
# The network is that of the authors' code, on 28x28 images.
data:
  name: mnist
  standardize: dataset
  augment: {shift: 2}
model:
  name: vb
loss:
  reconstruction_weight: 0
train:
  epochs: 300
  batch_size: 128
  lr: 1e-3
  schedule: constant

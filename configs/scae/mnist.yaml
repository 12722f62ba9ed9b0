# A stacked capsule autoencoder on MNIST, without labels, as in the code of Kosiorek et al. (2019)
# Aims at 98.7%, for which the authors fit the clusters on the test images; ours are fitted on
# training images. docs/evidence/departures.md lists where it departs from their code. It is for a GPU.
published: {accuracy: 0.987, source: Kosiorek et al. 2019}
data:
  name: mnist-40
  clusters: 10
  augment: {shift: 6}
model:
  name: scae
train:
  max_steps: 300000
  batch_size: 128
  optimizer: rmsprop
  lr: 3e-5
  schedule: constant
  log_every: 100

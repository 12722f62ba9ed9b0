# CapsNet on MNIST, as in Sabour, Frosst and Hinton (2017)
# Aims at 0.25% test error. It follows the paper's text where the authors' released code differs
# (see docs/evidence/departures.md). The full recipe takes hours on a GPU; train.epochs=2 gives a first result.
published: {accuracy: 0.9975, source: Sabour et al. 2017}
data:
  name: mnist
  augment: {shift: 2}
model:
  name: capsnet
  routing_iterations: 3
loss:
  reconstruction_weight: 0.0005
train:
  max_steps: 300000
  batch_size: 128
  lr: 1e-3
  decay_rate: 0.96
  decay_steps: 2000

# The small matrix-capsule network on MNIST
# Aims at the 0.44% error of Hinton, Sabour and Frosst (2018). Departs from the paper in its size and
# as em/smallnorb does. It routes twice, which is quicker, and the schedule is our choice.
published: {accuracy: 0.9956, source: Hinton et al. 2018}
data:
  name: mnist
  standardize: image
  augment: {shift: 2}
model:
  name: em
  routing_iterations: 2
loss:
  reconstruction_weight: 0
train:
  epochs: 50
  batch_size: 32
  lr: 2e-2
  schedule: one-cycle
  warmup: 0.05

# MLCN2 (MLCN with lanes of type 2) on MNIST, after do Rosario et al. (2019)
# We found no published figure for it. The number of lanes is our choice, which gives capsules of
# CapsNet's 16 dimensions.
data:
  name: mnist
  augment: {shift: 2}
model:
  name: mlcn
  lanes: 16
loss:
  reconstruction_weight: 0.0005
  reconstruction_pixels: 784
train:
  epochs: 50
  batch_size: 100
  lr: 1e-3
  decay_rate: 0.9
  decay_steps: 600

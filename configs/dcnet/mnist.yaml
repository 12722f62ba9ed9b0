# DCNet on MNIST, after Phaye, Sikka, Dhall and Bathula (2018)
# Aims at 99.75%. The run's length is our choice, and the transforms start as in capsnet/mnist.
published: {accuracy: 0.9975, source: Phaye et al. 2018}
data:
  name: mnist
  augment: {translate: 0.1}
model:
  name: dcnet
loss:
  reconstruction_weight: 0.0005
  reconstruction_pixels: 784
train:
  epochs: 50
  batch_size: 100
  lr: 1e-3
  decay_rate: 0.9
  decay_steps: 600  # an epoch

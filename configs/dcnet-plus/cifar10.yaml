# DCNet++ on CIFAR-10, after Phaye, Sikka, Dhall and Bathula (2018)
# Aims at 89.71%. Its decoder draws the image in grey, where the authors' is asked for values of the
# blue channel that it cannot reach. The transforms start as in capsnet/mnist.
published: {accuracy: 0.8971, source: Phaye et al. 2018}
data:
  name: cifar10
  standardize: dataset
  augment: {translate: 0.1}
model:
  name: dcnet-plus
loss:
  reconstruction_weight: 0.0005
  reconstruction_pixels: 1024
train:
  epochs: 100
  batch_size: 64
  lr: 1e-3
  decay_rate: 0.9
  decay_steps: 782  # an epoch

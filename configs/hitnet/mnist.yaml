# HitNet on MNIST, after Deliege et al. (2018)
# Aims at 99.68% (quoted in a survey).
# The run's length is our choice. It has neither the paper's ghost capsules nor its augmentation
# by the decoder.
published: {accuracy: 0.9968, source: "Deliege et al. 2018, quoted in a survey"}
data:
  name: mnist
  augment: {shift: 2}
model:
  name: hitnet
loss:
  reconstruction_weight: 0.0005
  reconstruction_pixels: 784
train:
  epochs: 250
  batch_size: 128
  lr: 1e-3

# MCNet on CIFAR-10, as in Xu, Ding, Sun, Zhang and Guo (2023)
# Aims at 79.27%, a mean of three runs. Departs from the paper: the four paths are our
# reconstruction. What the paper leaves open is our choice; docs/evidence/departures.md lists both.
published: {accuracy: 0.7927, source: Xu et al. 2023}
data:
  name: cifar10
  standardize: dataset
  augment: {shift: 2}
model:
  name: mcnet
  extractor: true
  pooling: longest
  decoder: deconv
  norm: batch
train:
  epochs: 100
  batch_size: 100
  lr: 2e-3
  schedule: triangle
  warmup: 0.05

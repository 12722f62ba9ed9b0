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
train:
  epochs: 100
  batch_size: 100
  lr: 3e-4

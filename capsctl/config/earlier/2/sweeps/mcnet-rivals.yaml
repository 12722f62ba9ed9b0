# The table of Xu et al. (2023): MCNet and the models that it is compared with, all trained alike
# Each keeps its own loss and decoder. The data, steps and rate are those of mcnet/cifar10, but
# max-min and adaptive saturate at that rate, and have a tenth of it, as in their presets.
rows:
  capsnet: {base: capsnet/mnist, train.lr: 2e-3}
  mcnet: {base: mcnet/mnist, train.lr: 2e-3}
  ms-capsnet: {base: ms-capsnet/mnist, train.lr: 2e-3}
  mlcn: {base: mlcn/mnist, train.lr: 2e-3}
  pathcapsnet: {base: pathcapsnet/mnist, train.lr: 2e-3}
  hitnet: {base: hitnet/mnist, train.lr: 2e-3}
  max-min: {base: capsnet/mnist-max-min, train.lr: 2e-4}
  adaptive: {base: capsnet/mnist-adaptive, train.lr: 2e-4}
grid:
  data.name: [fashion-mnist, cifar10]
  data.standardize: dataset
  data.augment.shift: 2
  seed: [0, 1, 2]
  train.max_steps: 50000
  train.batch_size: 100
  train.schedule: triangle
  train.warmup: 0.05

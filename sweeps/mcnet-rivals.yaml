# The table of Xu et al. (2023): MCNet and the models that it is compared with, all trained alike
# Each keeps its own loss and decoder. The data, steps and rate are those of mcnet/cifar10.
rows:
  capsnet: {base: capsnet/mnist}
  mcnet: {base: mcnet/mnist}
  ms-capsnet: {base: ms-capsnet/mnist}
  mlcn: {base: mlcn/mnist}
  pathcapsnet: {base: pathcapsnet/mnist}
  hitnet: {base: hitnet/mnist}
  max-min: {base: capsnet/mnist-max-min}
  adaptive: {base: capsnet/mnist-adaptive}
grid:
  data.name: [fashion-mnist, cifar10]
  data.standardize: dataset
  data.augment.shift: 2
  seed: [0, 1, 2]
  train.max_steps: 50000
  train.batch_size: 100
  train.lr: 2e-3
  train.schedule: triangle
  train.warmup: 0.05

# The table of Xu et al. (2023): MCNet and its rivals, with DCNet and DCNet++, all trained alike
# Each keeps its own loss and decoder. The data, steps and learning rate are those of mcnet/cifar10,
# and every model has batch norm after each convolution, as MCNet has.
rows:
  capsnet: {base: capsnet/mnist}
  mcnet: {base: mcnet/mnist}
  ms-capsnet: {base: ms-capsnet/mnist}
  mlcn: {base: mlcn/mnist}
  pathcapsnet: {base: pathcapsnet/mnist}
  hitnet: {base: hitnet/mnist}
  max-min: {base: capsnet/mnist-max-min}
  adaptive: {base: capsnet/mnist-adaptive}
  dcnet: {base: dcnet/mnist}
  dcnet-plus: {base: dcnet-plus/mnist}
grid:
  data.name: [fashion-mnist, cifar10]
  data.standardize: dataset
  data.augment.shift: 2
  data.augment.translate: 0
  model.norm: batch
  seed: [0, 1, 2]
  train.max_steps: 50000
  train.batch_size: 100
  train.lr: 2e-3
  train.schedule: triangle
  train.warmup: 0.05

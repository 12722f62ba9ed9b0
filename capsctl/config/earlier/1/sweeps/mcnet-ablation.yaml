rows:
  plain:
    base: mcnet/cifar10-baseline
  pooling:
    base: mcnet/cifar10-baseline
    model.pooling: longest
  extractor:
    base: mcnet/cifar10
    model.pooling: none
  extractor-pooling:
    base: mcnet/cifar10
grid:
  seed: [0, 1, 2]

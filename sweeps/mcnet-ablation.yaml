# The ablation of Xu et al. (2023) on CIFAR-10: MCNet with and without its extractor and pooling
# One more row takes the mean of a position's capsules in place of the longest.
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
  extractor-mean:
    base: mcnet/cifar10
    model.pooling: mean
grid:
  seed: [0, 1, 2]

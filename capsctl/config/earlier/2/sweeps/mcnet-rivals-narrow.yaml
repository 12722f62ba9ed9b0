# sweeps/mcnet-rivals for a CPU: each model at about a quarter of its width, briefly, with one seed
# At the others' rate, max-min and adaptive fail on CIFAR-10. Theirs was chosen on validation images.
rows:
  capsnet: {base: capsnet/mnist, model.filters: 64, model.primary_types: 8, train.lr: 2e-3}
  mcnet: {base: mcnet/mnist, model.filters: 64, model.primary_types: 8, train.lr: 2e-3}
  ms-capsnet: {base: ms-capsnet/mnist, model.filters: 64, model.primary_types: 7, train.lr: 2e-3}
  mlcn: {base: mlcn/mnist, model.lanes: 4, train.lr: 2e-3}
  pathcapsnet: {base: pathcapsnet/mnist, model.filters: 8, model.primary_types: 5, train.lr: 2e-3}
  hitnet: {base: hitnet/mnist, model.filters: 64, train.lr: 2e-3}
  max-min: {base: capsnet/mnist-max-min, model.filters: 64, model.primary_types: 8, train.lr: 6e-4}
  adaptive: {base: capsnet/mnist-adaptive, model.filters: 64, model.primary_types: 8, train.lr: 6e-4}
grid:
  data.name: [fashion-mnist, cifar10]
  data.standardize: dataset
  data.augment.shift: 2
  seed: 0
  train.max_steps: 800
  train.batch_size: 50
  train.schedule: triangle
  train.warmup: 0.05

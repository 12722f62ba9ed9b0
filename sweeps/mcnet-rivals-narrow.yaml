# sweeps/mcnet-rivals for a CPU: each model at about a quarter of its width, briefly
rows:
  capsnet: {base: capsnet/mnist, model.filters: 64, model.primary_types: 8}
  mcnet: {base: mcnet/mnist, model.filters: 64, model.primary_types: 8}
  ms-capsnet: {base: ms-capsnet/mnist, model.filters: 64, model.primary_types: 7}
  mlcn: {base: mlcn/mnist, model.lanes: 4}
  pathcapsnet: {base: pathcapsnet/mnist, model.filters: 8, model.primary_types: 5}
  hitnet: {base: hitnet/mnist, model.filters: 64}
  max-min: {base: capsnet/mnist-max-min, model.filters: 64, model.primary_types: 8}
  adaptive: {base: capsnet/mnist-adaptive, model.filters: 64, model.primary_types: 8}
  dcnet: {base: dcnet/mnist, model.growth: 8, model.primary_types: 8}
  dcnet-plus: {base: dcnet-plus/mnist, model.growth: 8, model.primary_types: 3}
grid:
  data.name: [fashion-mnist, cifar10]
  data.standardize: dataset
  data.augment.shift: 2
  data.augment.translate: 0
  model.norm: batch
  seed: [0, 1, 2]
  train.max_steps: 800
  train.batch_size: 50
  train.lr: 2e-3
  train.schedule: triangle
  train.warmup: 0.05

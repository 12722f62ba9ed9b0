# Every router on one trunk, beside uniform routing and two plain heads
# Each has its best learning rate on validation images, in narrow runs of 300 steps, but for two.
# With their transforms' rate scaled, max-min starts as dynamic does and adaptive as uniform does,
# so they take those routers' rates.
base: fast/trunk
rows:
  dynamic: {model.routing: dynamic, train.lr: 6e-3}
  uniform: {model.routing: uniform, train.lr: 2e-2}
  attention: {model.routing: attention, train.lr: 6e-3}
  max-min: {model.routing: max-min, model.transform_lr_scale: auto, train.lr: 6e-3}
  adaptive: {model.routing: adaptive, model.transform_lr_scale: auto, train.lr: 2e-2}
  self: {model.routing: self, train.lr: 6e-2}
  inverted: {model.routing: inverted, train.lr: 6e-3}
  fan-in: {model.routing: fan-in, train.lr: 6e-2}
  dense: {model.head: dense, train.lr: 6e-3}
  softmax: {model.head: softmax, train.lr: 2e-2}
grid:
  data.name: cifar10
  seed: [0, 1, 2]

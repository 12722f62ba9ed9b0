# Every router on one trunk, beside uniform routing and two plain heads
base: fast/trunk
rows:
  dynamic: {model.routing: dynamic}
  uniform: {model.routing: uniform}
  attention: {model.routing: attention}
  max-min: {model.routing: max-min}
  adaptive: {model.routing: adaptive}
  self: {model.routing: self}
  inverted: {model.routing: inverted}
  fan-in: {model.routing: fan-in}
  dense: {model.head: dense}
  softmax: {model.head: softmax}
grid:
  data.name: cifar10
  seed: [0, 1, 2]

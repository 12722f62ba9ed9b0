# What is claimed for capsules, against plain heads: few images, new poses, overlaps, scrambled parts
# Each head has the best of three rates on validation images: the preset's, but for softmax.
# Two rows swap the heads' losses and change nothing else, to tell the loss's share from the head's.
base: fast/trunk
rows:
  10-a-class-capsules: {data.train_limit: 100, model.head: capsules}
  10-a-class-dense: {data.train_limit: 100, model.head: dense}
  10-a-class-softmax: {data.train_limit: 100, model.head: softmax, train.lr: 2e-2}
  10-a-class-uniform: {data.train_limit: 100, model.routing: uniform}
  10-a-class-capsules-cross-entropy: {data.train_limit: 100, loss.function: cross-entropy}
  10-a-class-dense-margin: {data.train_limit: 100, model.head: dense, loss.function: margin}
  50-a-class-capsules: {data.train_limit: 500, model.head: capsules}
  50-a-class-dense: {data.train_limit: 500, model.head: dense}
  50-a-class-softmax: {data.train_limit: 500, model.head: softmax, train.lr: 2e-2}
  250-a-class-capsules: {data.train_limit: 2500, model.head: capsules}
  250-a-class-dense: {data.train_limit: 2500, model.head: dense}
  250-a-class-softmax: {data.train_limit: 2500, model.head: softmax, train.lr: 2e-2}
  poses-capsules: {data.name: affnist-generated, model.head: capsules}
  poses-dense: {data.name: affnist-generated, model.head: dense}
  poses-softmax: {data.name: affnist-generated, model.head: softmax, train.lr: 2e-2}
  poses-shared: {data.name: affnist-generated, model.share_transforms: true}
  pairs-capsules: {data.name: multimnist-novel, model.head: capsules}
  pairs-dense: {data.name: multimnist-novel, model.head: dense}
  pairs-softmax: {data.name: multimnist-novel, model.head: softmax, train.lr: 2e-2}
  scrambled-capsules: {data.name: mnist-scrambled, model.head: capsules}
  scrambled-dense: {data.name: mnist-scrambled, model.head: dense}
  scrambled-softmax: {data.name: mnist-scrambled, model.head: softmax, train.lr: 2e-2}
grid:
  seed: [0, 1, 2]

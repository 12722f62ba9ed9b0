extends: capsnet/mnist
data:
  name: mnist-sample
train:
  epochs: 6
  batch_size: 64
  schedule: one-cycle

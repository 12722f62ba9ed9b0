# MS-CapsNet on MNIST, after Xiang et al. (2018)
# We found no published figure for it. Its 9x9 first layer and the dropout rate are our
# reconstruction (docs/evidence/departures.md). It leaves out the authors' L2 penalty of 1e-5.
data:
  name: mnist
model:
  name: ms-capsnet
  routing_iterations: 4
  router: {start_with_sum: true}
loss:
  reconstruction_weight: 0
train:
  epochs: 50
  batch_size: 128
  lr: 1e-3
  schedule: constant

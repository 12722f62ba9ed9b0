# The paper's CapsNet on 5,000 real digits that ship with capsctl: two minutes, no network
# Aims at no published figure. The one-cycle schedule suits so short a run.
extends: capsnet/mnist
data:
  name: mnist-sample
train:
  epochs: 6
  batch_size: 64
  schedule: one-cycle

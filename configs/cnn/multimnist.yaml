# The CNN baseline of Sabour et al. (2017) on MultiMNIST, with ten sigmoid outputs
# Aims at the paper's baseline, which trails CapsNet's 95%. Departs from it as capsnet/multimnist does.
extends: cnn/mnist
data:
  name: multimnist
  augment: {shift: 0}
model:
  widths: [512, 256]
  kernel_sizes: [9, 5]
  max_pool: true
  dense_widths: [1024]
  dropout: 0
train:
  decay_steps: 20000

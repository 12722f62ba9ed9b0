# The CNN baseline of Sabour et al. (2017) on MNIST
# Aims at 0.39% test error. The paper gives no dropout rate or schedule: these are 0.5 and CapsNet's.
published: {accuracy: 0.9961, source: Sabour et al. 2017}
data:
  name: mnist
  augment: {shift: 2}
model:
  name: cnn
  widths: [256, 256, 128]
  kernel_sizes: [5, 5, 5]
  dense_widths: [328, 192]
  dropout: 0.5
train:
  max_steps: 300000
  batch_size: 128
  lr: 1e-3

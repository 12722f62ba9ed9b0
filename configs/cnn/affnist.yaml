# The CNN rival of Sabour et al. (2017), trained on translated MNIST and tested on affNIST
# Aims at 66% for a model stopped at 99.22%. Its layers were not published: these are our choice,
# with max pooling, dropout and as many parameters as capsnet/affnist has without its decoder.
extends: cnn/mnist
published: {accuracy: 0.66, source: Sabour et al. 2017}
data:
  name: affnist
  val_fraction: 0.1
  augment: {shift: 0}
model:
  widths: [256, 256]
  kernel_sizes: [5, 5]
  max_pool: true
  dense_widths: [368]
train:
  target_accuracy: 0.9922

# CapsNet against the CNN baseline on 100 to 10,000 MNIST digits, each for the same number of steps
rows:
  capsnet:
    base: capsnet/mnist
  cnn:
    base: cnn/mnist
grid:
  data.train_limit: [100, 300, 1000, 3000, 10000]
  seed: [0, 1, 2]
  train.max_steps: 3000

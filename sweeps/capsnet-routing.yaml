# Table 1 of Sabour et al. (2017): routing by reconstruction on MNIST, and the CNN baseline
base: capsnet/mnist
rows:
  cnn:
    base: cnn/mnist
  routing1:
    model.routing_iterations: 1
    loss.reconstruction_weight: 0
    published: {accuracy: 0.9966, source: Sabour et al. 2017}
  routing1-decoder:
    model.routing_iterations: 1
    published: {accuracy: 0.9971, source: Sabour et al. 2017}
  routing3:
    loss.reconstruction_weight: 0
    published: {accuracy: 0.9965, source: Sabour et al. 2017}
  routing3-decoder: {}
grid:
  seed: [0, 1, 2]

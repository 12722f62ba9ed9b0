# HitNet on CIFAR-10
# Aims at 73.3% (quoted in a survey).
extends: hitnet/mnist
published: {accuracy: 0.733, source: "Deliege et al. 2018, quoted in a survey"}
data:
  name: cifar10

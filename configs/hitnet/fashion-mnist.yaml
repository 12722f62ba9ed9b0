# HitNet on Fashion-MNIST
# Aims at 92.3% (quoted in a survey).
extends: hitnet/mnist
published: {accuracy: 0.923, source: "Deliege et al. 2018, quoted in a survey"}
data:
  name: fashion-mnist

# MLCN2 (MLCN with lanes of type 2) on CIFAR-10
# Aims at 75.18% (unchecked).
extends: mlcn/mnist
published: {accuracy: 0.7518, source: "do Rosario et al. 2019, unchecked"}
data:
  name: cifar10

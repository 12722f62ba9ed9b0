# MLCN2 (MLCN with lanes of type 2) on Fashion-MNIST
# Aims at 92.63% (unchecked).
extends: mlcn/mnist
published: {accuracy: 0.9263, source: "do Rosario et al. 2019, unchecked"}
data:
  name: fashion-mnist

# DeepCaps on Fashion-MNIST
# Aims at 94.73% (an ensemble).
extends: deepcaps/mnist
published: {accuracy: 0.9473, source: "Rajasegaran et al. 2019, an ensemble"}
data:
  name: fashion-mnist
  augment: {flip: true}

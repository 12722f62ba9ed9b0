# DeepCaps on CIFAR-10
# Aims at 92.74% (an ensemble).
extends: deepcaps/mnist
published: {accuracy: 0.9274, source: "Rajasegaran et al. 2019, an ensemble"}
data:
  name: cifar10
  image_size: 64
  augment: {flip: true}

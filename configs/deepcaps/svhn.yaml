# DeepCaps on SVHN
# Aims at 97.56% (an ensemble).
extends: deepcaps/mnist
published: {accuracy: 0.9756, source: "Rajasegaran et al. 2019, an ensemble"}
data:
  name: svhn
  image_size: 64

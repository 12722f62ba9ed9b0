extends: capsnet/mnist
published: {accuracy: 0.973, source: Sabour et al. 2017}
data:
  name: smallnorb
  image_size: 48
  crop: 32
  standardize: image
  augment: {shift: 0, brightness: 0.125, contrast: 0.5}

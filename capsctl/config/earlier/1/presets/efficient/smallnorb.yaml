extends: efficient/mnist
data:
  name: smallnorb
  image_size: 48
  crop: 32
  standardize: image
  augment: {translate: 0, rotate: 0, scale: 0, brightness: 0.125, contrast: 0.5}
train:
  epochs: 100

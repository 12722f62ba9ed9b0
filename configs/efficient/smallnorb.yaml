# Efficient-CapsNet on smallNORB, with the stereo pair as two channels
# No published figure compares: it departs from the paper in keeping the MNIST model's layers and
# our recipe, with the preprocessing of capsnet/smallnorb.
extends: efficient/mnist
data:
  name: smallnorb
  image_size: 48
  antialias: false
  crop: 32
  standardize: image
  augment: {translate: 0, rotate: 0, scale: 0, brightness: 0.25, contrast: 0.8}
train:
  epochs: 100

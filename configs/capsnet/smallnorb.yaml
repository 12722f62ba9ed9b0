# CapsNet on smallNORB, with the stereo pair as two channels
# Aims at 2.7% error. Resizing and jitter follow the authors' code; the MNIST schedule is our choice.
# data.viewpoints=novel-azimuth or novel-elevation tests on viewpoints that training never sees.
extends: capsnet/mnist
published: {accuracy: 0.973, source: Sabour et al. 2017}
data:
  name: smallnorb
  image_size: 48
  antialias: false
  crop: 32
  standardize: image
  augment: {shift: 0, brightness: 0.25, contrast: 0.8}

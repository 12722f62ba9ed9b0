# CapsNet on smallNORB, with the stereo pair as two channels
# Aims at 2.7% error. The strengths of the jitter and the MNIST schedule are our choice.
# data.viewpoints=novel-azimuth or novel-elevation tests on viewpoints that training never sees.
extends: capsnet/mnist
published: {accuracy: 0.973, source: Sabour et al. 2017}
data:
  name: smallnorb
  image_size: 48
  crop: 32
  standardize: image
  augment: {shift: 0, brightness: 0.125, contrast: 0.5}

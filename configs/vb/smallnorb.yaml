# Matrix capsules with variational Bayes routing on smallNORB
# Aims at the 98.7% of the authors' repository. The images are prepared as for em/smallnorb.
extends: vb/mnist
published: {accuracy: 0.987, source: Ribeiro et al. 2020}
data:
  name: smallnorb
  image_size: 48
  antialias: false
  crop: 32
  standardize: image
  augment: {shift: 0, brightness: 0.25, contrast: 0.8}

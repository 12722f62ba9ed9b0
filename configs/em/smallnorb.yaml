# The small matrix-capsule network of Hinton, Sabour and Frosst (2018) on smallNORB
# Aims at 2.2% error; the best open reproduction has 4.6%. Departs from the paper: the data assigned
# is normalised between layers (docs/evidence/departures.md), the margin rises linearly over the run, and the
# run's length is our choice. The learning rate is that reproduction's. Resizing and jitter follow
# the authors' code.
published: {accuracy: 0.978, source: Hinton et al. 2018}
data:
  name: smallnorb
  image_size: 48
  antialias: false
  crop: 32
  standardize: image
  augment: {brightness: 0.25, contrast: 0.8}
model:
  name: em
  filters: 64
  primary_types: 8
  conv_types: [16, 16]
  routing_iterations: 3
loss:
  reconstruction_weight: 0
train:
  epochs: 300
  batch_size: 64
  lr: 3e-3

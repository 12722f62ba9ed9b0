published: {accuracy: 0.978, source: Hinton et al. 2018}
data:
  name: smallnorb
  image_size: 48
  crop: 32
  standardize: image
  augment: {brightness: 0.125, contrast: 0.5}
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

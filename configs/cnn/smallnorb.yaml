# The CNN baseline of Hinton, Sabour and Frosst (2018) on smallNORB
# Aims at 5.2% error. The dropout rate and the schedule are our choice.
published: {accuracy: 0.948, source: Hinton et al. 2018}
data:
  name: smallnorb
  image_size: 48
  antialias: false
  crop: 32
  standardize: image
  augment: {brightness: 0.25, contrast: 0.8}
model:
  name: cnn
  widths: [32, 64]
  kernel_sizes: [5, 5]
  max_pool: true
  dense_widths: [1024]
train:
  epochs: 300
  batch_size: 64

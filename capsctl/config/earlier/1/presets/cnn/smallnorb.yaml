published: {accuracy: 0.948, source: Hinton et al. 2018}
data:
  name: smallnorb
  image_size: 48
  crop: 32
  standardize: image
  augment: {brightness: 0.125, contrast: 0.5}
model:
  name: cnn
  widths: [32, 64]
  kernel_sizes: [5, 5]
  max_pool: true
  dense_widths: [1024]
train:
  epochs: 300
  batch_size: 64

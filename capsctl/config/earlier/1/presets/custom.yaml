data:
  val_fraction: 0.1
  standardize: dataset
  augment: {translate: 0.08, rotate: 8, scale: 0.1}
model:
  name: fast
  decoder_norm: true
loss:
  reconstruction_pixels: 784  # so that large images don't drown the margin loss
train:
  epochs: 15
  min_steps: 400
  batch_size: 64
  optimizer: muon
  lr: 6e-3
  schedule: one-cycle
  weight_decay: 0.05

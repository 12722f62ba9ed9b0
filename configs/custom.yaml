# Your own images: capsctl train custom data.path=FOLDER, CSV or NPZ
# There are no flips, as they would spoil letters and left-right anatomy; for photographs, add
# data.augment.flip=true. For a few hundred images, add model.backbone=timm/resnet18.a1_in1k. It
# turns, moves and scales images at random. With data.task=regression, that spoils a target that is
# an angle, a position or a size: set that key of data.augment to 0.
data:
  val_fraction: 0.1
  standardize: dataset
  augment: {translate: 0.08, rotate: 8, scale: 0.1}
model:
  name: fast
  decoder_norm: true
  transfer: staged  # if there is a model.backbone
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
  refit_steps: 1000

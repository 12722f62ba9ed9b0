# Your own signals: capsctl train signals data.path=NPZ, TABLE or FOLDER
# model.head=softmax gives the twin without capsules. It moves and amplifies signals at random. With
# data.task=regression, that spoils a target that is a time or an amplitude: set that key of
# data.augment to 0.
data:
  input: signals
  val_fraction: 0.15
  standardize: dataset
  augment: {translate: 0.03, gain: 0.2, offset: 0.2}
model:
  name: signals
  decoder_norm: true
loss:
  reconstruction_weight: 0.005
  reconstruction_pixels: 784  # so that long signals don't drown the margin loss
train:
  epochs: 10
  min_steps: 600
  batch_size: 64
  optimizer: muon
  lr: 6e-3
  schedule: one-cycle
  weight_decay: 0.05
  refit_steps: 1000

# One scene and its label map: capsctl train hyperspectral data.path=SCENE
# Each labelled pixel is classified from the patch around it. The pixels are split by area, so no
# test patch overlaps a training patch. Most papers split them at random, which inflates the score:
# for that, add data.scene.split=random. model.head=softmax gives the twin without capsules.
data:
  input: scene
  bands: all
  test_fraction: 0.3
  val_fraction: 0.15
  standardize: dataset
  augment: {flip: true}
model:
  name: fast
  spectral_width: 32
  widths: [32, 64, 64]
  strides: [1, 2, 1]
  primary_types: 4
loss:
  reconstruction_weight: 0  # a decoder of hundreds of bands would slow each step by half
train:
  epochs: 6
  min_steps: 450
  batch_size: 64
  optimizer: muon
  lr: 6e-3
  schedule: one-cycle
  weight_decay: 0.05

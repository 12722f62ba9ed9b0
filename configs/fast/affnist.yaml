# A small capsule network trained on translated MNIST and tested on affNIST, in 20 minutes on a CPU
# From no paper: a modern recipe. Training sees translations only, by whole pixels and by fractions
# of one. Each test image is also seen moved by a pixel. It was tuned on held-out digits under the
# transforms of the stand-in made from MNIST (data.name=affnist-generated), and has not been run on
# the original files.
extends: fast/mnist
data:
  name: affnist
  augment: {translate: 0.02, rotate: 0, scale: 0, shear: 0}
model:
  widths: [24, 32, 64, 64, 96, 96]
  strides: [2, 2, 1, 1, 2, 1]
  share_transforms: true
  decoder_widths: [256, 256]
loss:
  reconstruction_weight: 0.002
train:
  epochs: 9
  lr: 8e-3
  weight_decay: 0.2
tta:
  shift: 1
runtime:
  precision: auto  # as it was measured. `fastest` is quicker on a processor with bfloat16

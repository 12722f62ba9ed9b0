# Canonical capsules on clouds of points made from the packaged digits; it needs no download
extends: canonical/shapes
data:
  name: digit-clouds
  points: 60
  val_fraction: 0.05
model:
  capsules: 6
train:
  max_steps: 1500

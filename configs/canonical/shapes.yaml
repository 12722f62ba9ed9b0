# Canonical capsules for a CPU: the parts and the pose of your own shapes, without labels
# Set data.path to arrays, or to a folder of XYZ, PLY, OFF or OBJ files. This is a narrow model with
# our recipe; the keys' defaults are those of the paper (Sun et al. 2021).
data:
  input: points
  points: 160
  val_fraction: 0.1
model:
  name: canonical
  width: 32
  blocks: 2
  decoder_widths: [32, 32]
  equilibrium_weight: 2e-4
train:
  max_steps: 10000
  batch_size: 8
  lr: 1e-2
  schedule: triangle
  warmup: 0.02
  validate_every: 1000
  log_every: 100

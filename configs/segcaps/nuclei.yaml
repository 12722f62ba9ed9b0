# SegCaps R3 (LaLonde and Bagci 2018), for nuclei: capsctl train segcaps/nuclei data.path=FOLDER
# The network and its reconstruction are the paper's, and model.routed_layers=resizing gives its R1.
# The paper's figures are of lungs. Its recipe starts slowly (see docs/reference/masks.md), so this one has a
# far higher learning rate, and no class weights; data.balance=weights brings those back.
data:
  task: masks
  val_fraction: 0.1
  standardize: image
  crop: 48
  augment: {flip: true}
model:
  name: segcaps
loss:
  reconstruction_pixels: 200  # 0.1 times the mean squared error, as in the authors' code
train:
  max_steps: 9000
  batch_size: 8
  lr: 1e-2
  schedule: one-cycle
  warmup: 0.05
  validate_every: 500

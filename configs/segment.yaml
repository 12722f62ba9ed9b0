# Masks for your own images: capsctl train segment data.path=FOLDER, table or NPZ
# A U-Net with capsule layers, whose crop, depth and class weights come from the data.
# model.head=softmax gives the plain U-Net. There are no flips, as they would spoil left-right
# anatomy; for cells or photographs, add data.augment.flip=true. For a long run on few images, add
# data.augment.rotate=15 data.augment.scale=0.15 too.
data:
  task: masks
  val_fraction: 0.1
  standardize: image
  balance: weights
  augment: {contrast: 0.15}
model:
  name: segment
loss:
  reconstruction_pixels: 200  # 0.1 times the mean squared error, as in SegCaps
train:
  epochs: 4
  min_steps: 1000
  batch_size: 16
  optimizer: muon
  lr: 1e-2
  schedule: one-cycle
  weight_decay: 0.01
runtime:
  precision: fastest

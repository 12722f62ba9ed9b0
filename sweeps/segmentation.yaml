# SegCaps, `segment`, uniform routing and a plain U-Net, on your own images and masks
# Each sees 400 batches of 16 crops. That is short, above all for SegCaps: raise train.max_steps.
base: segment
rows:
  unet:
    model.head: softmax
  uniform:
    model.routing: uniform
  segment: {}
  segcaps:
    base: segcaps/nuclei
    model.width: 4  # a quarter of the paper's
grid:
  train.max_steps: 400
  train.batch_size: 16
  runtime.precision: fastest
  seed: [0, 1, 2]

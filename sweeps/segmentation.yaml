# SegCaps, `segment`, uniform routing and a plain U-Net, on your own images and masks
# For equal budgets, give them all the same data.crop, train.batch_size and train.max_steps.
base: segment
rows:
  unet:
    model.head: softmax
  uniform:
    model.routing: uniform
  segment: {}
  segcaps:
    base: segcaps/nuclei
    model.width: 4  # a quarter of the paper's, at which a step takes about twice segment's time
grid:
  seed: [0, 1, 2]

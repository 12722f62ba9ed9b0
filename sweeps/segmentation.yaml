# SegCaps, `segment`, uniform routing and a plain U-Net, on your own images and masks
base: segment
rows:
  unet:
    model.head: softmax
  uniform:
    model.routing: uniform
  segment: {}
  segcaps:
    base: segcaps/nuclei
grid:
  seed: [0, 1, 2]

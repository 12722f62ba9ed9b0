# The stacked capsule autoencoder's toy task: grouping generated points into shapes, without labels
# Aims at the paper's error of under 4% (unchecked). The model is the authors'; the optimiser is
# ours, and falls far short of that (docs/results.md).
published: {accuracy: 0.96, source: "Kosiorek et al. 2019, unchecked"}
data:
  name: constellations
model:
  name: constellation
train:
  max_steps: 8000
  batch_size: 32
  lr: 1e-3
  schedule: triangle
  warmup: 0.02
  log_every: 100

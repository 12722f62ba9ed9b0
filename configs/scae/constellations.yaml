# The stacked capsule autoencoder's toy task: grouping generated points into shapes, without labels
# The paper's error is under 4% (unchecked). This is our recipe for minutes on a CPU, with a smaller
# model and other sparsity terms (docs/evidence/departures.md). The keys' defaults are the authors'.
published: {accuracy: 0.96, source: "Kosiorek et al. 2019, unchecked"}
data:
  name: constellations
model:
  name: constellation
  blocks: 2
  heads: 2
  attention_width: 64
  initial_spread: 0.1
  small_start: true
  vote_presence: false
  deformation_weight: 0.1
  prior_within_weight: 0
  prior_between_weight: 0
  single_points_weight: 0
  count_weight: 3
  crowding_weight: 2
  posterior_within_weight: 1
train:
  max_steps: 6000
  batch_size: 64
  lr: 1e-3
  schedule: triangle
  warmup: 0.02
  log_every: 100

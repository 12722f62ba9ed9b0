# PathCapsNet with ten paths on MNIST, after Amer and Maul (2019)
# Aims at 99.65% (quoted in a survey).
# No code is public: the paths and the recipe are our reconstruction (docs/evidence/departures.md).
published: {accuracy: 0.9965, source: "Amer and Maul 2019, quoted in a survey"}
data:
  name: mnist
  augment: {shift: 2}
model:
  name: pathcapsnet
train:
  epochs: 300
  batch_size: 128
  lr: 1e-3
  schedule: constant

# CapsNet on MNIST, with max-min routing (Zhao et al. 2019)
# Aims at 99.55% (quoted in a survey).
# The rate is our choice: these couplings are larger, and at CapsNet's rate the capsules saturate.
extends: capsnet/mnist
published: {accuracy: 0.9955, source: "Zhao et al. 2019, quoted in a survey"}
model:
  routing: max-min
train:
  lr: 1e-4

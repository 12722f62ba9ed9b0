# CapsNet on CIFAR-10, with 64 capsule types and a "none of the above" parent
# Aims at 10.6% error for an ensemble of seven (seed=0 to 6, then `capsctl eval RUN RUN ...`).
# Departs from the authors' code in keeping a decoder, so that the picture commands work.
# The strengths of the brightness and contrast jitter are our choice.
extends: capsnet/mnist
published: {accuracy: 0.894, source: "Sabour et al. 2017, ensemble of 7"}
data:
  name: cifar10
  crop: 24
  standardize: image
  augment: {shift: 0, flip: true, brightness: 0.25, contrast: 0.8}
model:
  primary_types: 64
  padding: same
  none_of_the_above: true
train:
  max_steps: 600000

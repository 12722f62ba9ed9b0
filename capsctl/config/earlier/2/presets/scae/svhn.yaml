# A stacked capsule autoencoder on SVHN, without labels
# Aims at the paper's 55%. The authors released no recipe for it, and say only that the templates
# have no alpha. The sizes and the edges are our recollection of the paper, and are unchecked.
extends: scae/mnist
published: {accuracy: 0.55, source: Kosiorek et al. 2019}
data:
  name: svhn
  augment: {shift: 0}
model:
  strides: [1, 1, 2, 2]
  parts: 24
  template_size: 14
  alpha: false
  target: edges
  heads: 2
  attention_width: 64
  object_inputs: 128

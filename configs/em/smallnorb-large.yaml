# The full-size matrix-capsule network (A = B = C = D = 32) on smallNORB
# Aims at 1.8% error. Departs from the paper as em/smallnorb does.
extends: em/smallnorb
published: {accuracy: 0.982, source: Hinton et al. 2018}
model:
  filters: 32
  primary_types: 32
  conv_types: [32, 32]

# HitNet on SVHN
# Aims at 94.5% (quoted in a survey).
extends: hitnet/mnist
published: {accuracy: 0.945, source: "Deliege et al. 2018, quoted in a survey"}
data:
  name: svhn

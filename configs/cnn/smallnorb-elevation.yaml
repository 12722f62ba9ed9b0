# cnn/smallnorb trained on the three lowest elevations, tested on the other six
# Aims at the finding of Hinton et al. (2018) that capsules err about 30% less than the CNN on new
# viewpoints. To match the two on familiar ones, give both the same train.target_accuracy.
extends: cnn/smallnorb
data:
  viewpoints: novel-elevation
  val_fraction: 0.1

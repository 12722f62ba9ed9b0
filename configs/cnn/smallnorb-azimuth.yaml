# cnn/smallnorb trained on azimuths 300 to 40, tested on 60 to 280
# Aims at the finding of Hinton et al. (2018) that capsules err about 30% less than the CNN on new
# viewpoints. To match the two on familiar ones, give both the same train.target_accuracy.
extends: cnn/smallnorb
data:
  viewpoints: novel-azimuth
  val_fraction: 0.1

# CapsNet on MNIST, with max-min routing (Zhao et al. 2019)
# Aims at 99.55% (quoted in a survey).
# Its couplings are larger than CapsNet's, so we let its transforms start smaller and learn more
# slowly. Otherwise every capsule saturates.
extends: capsnet/mnist
published: {accuracy: 0.9955, source: "Zhao et al. 2019, quoted in a survey"}
model:
  routing: max-min
  transform_lr_scale: auto

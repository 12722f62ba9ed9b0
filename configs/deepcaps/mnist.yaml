# DeepCaps on MNIST, after Rajasegaran et al. (2019)
# Aims at 99.72%.
# The authors train twice for 100 epochs, the second time with harder margins, and halve the rate
# every 10. Here that is one run, in which it halves every 20.
published: {accuracy: 0.9972, source: "Rajasegaran et al. 2019"}
data:
  name: mnist
  augment: {translate: 0.1, scale: 0.1}
model:
  name: deepcaps
  routing_bias: true
loss:
  reconstruction_weight: 0.0005
  reconstruction_pixels: 800
train:
  epochs: 200
  batch_size: 256
  lr: 1e-3
  decay_rate: 0.5
  decay_steps: 4700

# DCNet on Fashion-MNIST
# Aims at about 94.6%. The authors' 94.65% may be this model's or DCNet++'s.
extends: dcnet/mnist
data:
  name: fashion-mnist
  augment: {translate: 0, shift: 2, flip: true}

# The result files that docs/results.md shows, in order. After a change: python scripts/results_page.py
capsnet-mnist-2-epochs:
  title: CapsNet
  data: MNIST
  command: capsnet/mnist train.epochs=2
demo:
  title: The demo
  data: The packaged MNIST sample
  command: demo
demo-90-steps-tuned:
  title: CapsNet, tuned kernels
  data: The packaged MNIST sample
  command: demo train.max_steps=90
demo-90-steps-reference:
  title: CapsNet, reference kernels
  data: The packaged MNIST sample
  command: demo train.max_steps=90 runtime.kernels=reference
capsnet-multimnist-short:
  title: CapsNet, exact pairs
  data: MultiMNIST (generated)
  command: >-
    capsnet/multimnist data.val_fraction=0.01 train.batch_size=64 train.validate_every=50
    train.target_accuracy=0.32
mcnet-mnist-short:
  title: MCNet
  data: MNIST
  command: >-
    mcnet/mnist data.standardize=none train.lr=1e-3 data.val_fraction=0.02 train.batch_size=50
    train.validate_every=50 train.target_accuracy=0.97
mcnet-cifar10-jpeg-short:
  title: MCNet
  command: >-
    mcnet/cifar10 data.path=cifar10-jpeg data.val_fraction=0.02 train.batch_size=50
    train.validate_every=75 train.target_accuracy=0.385
em-mnist-short:
  title: Small EM model
  data: MNIST
  command: em/mnist data.val_fraction=0.01 train.max_steps=1700 train.validate_every=425
efficient-mnist-short:
  title: Efficient-CapsNet
  data: MNIST
  command: efficient/mnist train.epochs=3
stacked-mnist-short:
  title: Two routed layers
  data: MNIST
  command: custom data.name=mnist model.hidden_capsules=[32] train.epochs=1
custom-cifar10-jpeg:
  title: The default for your own images
  command: custom data.path=cifar10-jpeg
custom-pairs26:
  title: 26 classes
  command: custom data.path=pairs26
custom-pairs100:
  title: 100 classes
  command: custom data.path=pairs100
custom-cifar10-jpeg-50:
  title: Few images, from scratch
  command: custom data.path=cifar10-jpeg-50
custom-cifar10-jpeg-50-resnet18:
  title: Few images, pretrained backbone
  command: custom data.path=cifar10-jpeg-50 model.backbone=timm/resnet18.a1_in1k train.epochs=15
fast-multimnist-short:
  title: A small model for the vote maps, exact pairs
  data: MultiMNIST (generated)
  command: >-
    custom data.name=multimnist data.val_fraction=0 data.test_limit=1000 data.augment.rotate=0
    data.augment.scale=0 data.augment.translate=0 model.widths=[16,16,32,32,64,64]
    model.strides=[2,1,1,1,2,1] model.largest_grid=81 model.primary_types=4 train.max_steps=900

# What each NAME.jsonl in this folder holds. docs/contribute/adding.md says how to add one.
#
# command    What made it: `train ...` or `sweep ...` of capsctl, with seeds 0, 1 and so on for a
#            `train` of several runs. A test checks that it still gives the config that was run.
# method     In place of a command, for figures that a benchmark or an evaluation gave.
# title      Gives it a row in the table of headline results, which keeps this file's order.
# twin       The file of the same network without capsules.
# published  The nearest figure in a paper.
# timed      false where the run's time does not compare with the others'.

# The headline results
demo:
  title: 4,000 packaged digits
  command: train demo
fast-mnist:
  title: MNIST
  command: train fast/mnist
fast-mnist-five-epochs:
  title: MNIST, five epochs
  command: train fast/mnist train.epochs=5 train.lr=6e-3 runtime.precision=auto
  twin: fast-mnist-five-epochs-softmax
fast-mnist-long:
  title: MNIST, wider and longer
  command: train fast/mnist model.widths=[32,64,128,128,128] data.augment.erase=0.25 train.epochs=28
    train.average_decay=0.999 tta.shift=1 loss.reconstruction_weight=0.001 train.lr=6e-3
    runtime.precision=auto
fast-fashion-mnist:
  title: Fashion-MNIST
  command: train fast/fashion-mnist
fast-cifar10-jpeg:
  title: CIFAR-10 (JPEG copy)
  command: train fast/cifar10 data.path=cifar10-jpeg
fast-affnist:
  title: Warped digits (generated)
  command: train fast/affnist data.name=affnist-generated
  twin: fast-affnist-softmax
fast-multimnist:
  title: Overlapping digits (generated)
  command: train fast/multimnist
  twin: fast-multimnist-softmax
  published: About 95%
capsnet-mnist:
  title: MNIST, 20 epochs
  command: train capsnet/mnist train.epochs=20 train.schedule=triangle
  published: 99.75%
  timed: false
capsnet-affnist:
  title: Warped digits (generated)
  command: train capsnet/affnist data.name=affnist-generated data.val_fraction=0.05
    train.validate_every=50 train.target_accuracy=0.975 train.max_steps=1500
  twin: cnn-affnist
  published: 79%; CNN 66%
mcnet-cifar10-jpeg:
  title: CIFAR-10 (JPEG copy), half width, Muon
  command: train mcnet/cifar10 data.path=cifar10-jpeg model.filters=128 model.primary_types=16
    train.epochs=8 train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
  published: 79.27%
mcnet-fashion-mnist:
  title: Fashion-MNIST, half width, Muon
  command: train mcnet/fashion-mnist model.filters=128 model.primary_types=16 train.epochs=10
    train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
em-mnist:
  title: MNIST, one epoch
  command: train em/mnist data.val_fraction=0.01 train.max_steps=1700 train.validate_every=425
  published: 99.56%
efficient-mnist:
  title: MNIST, 3 epochs
  command: train efficient/mnist train.epochs=3
scae-mnist-fast:
  title: MNIST without labels
  command: train scae/mnist-fast
  published: 98.7%
scae-constellations:
  title: Grouping points (generated)
  command: train scae/constellations
custom-digit-sets:
  title: Several labels an image (generated)
  command: train custom data.path=digit-sets.npz data.multi_label=true

# Their twins and baselines
fast-mnist-five-epochs-softmax:
  command: train fast/mnist train.epochs=5 train.lr=6e-3 runtime.precision=auto model.head=softmax
fast-affnist-softmax:
  command: train fast/affnist data.name=affnist-generated model.head=softmax
fast-multimnist-softmax:
  command: train fast/multimnist model.head=softmax
cnn-affnist:
  command: train cnn/affnist data.name=affnist-generated data.val_fraction=0.05
    train.validate_every=50 train.target_accuracy=0.975 train.max_steps=1500
mcnet-cifar10-jpeg-baseline:
  command: train mcnet/cifar10-baseline data.path=cifar10-jpeg model.filters=128
    model.primary_types=16 train.epochs=8 train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
attacks:
  method: The runs capsnet-affnist and cnn-affnist, by `capsctl eval CAPSNET CNN --compare --split val`
    with `--attack fgsm --scramble --limit 1000`, and with `--attack bim --limit 200`

# Comparisons
mcnet-ablation:
  command: sweep sweeps/mcnet-ablation data.path=cifar10-jpeg model.filters=64 model.primary_types=8
    train.batch_size=50 train.max_steps=600
claims:
  command: sweep sweeps/when-capsules-help model.widths=[16,32,32,64] train.max_steps=300
routers:
  command: sweep sweeps/routers data.path=cifar10-jpeg model.widths=[16,32,32,64] train.max_steps=800
segmentation:
  command: sweep sweeps/segmentation data.path=nuclei data.columns.group=none
rivals:
  command: sweep sweeps/mcnet-rivals-narrow data.name=fashion-mnist train.max_steps=500

# Poses without labels
transforming-mnist:
  command: train transforming/mnist
  timed: false
transforming-mnist-affine:
  command: train transforming/mnist model.motion=affine
  timed: false
canonical-digits:
  command: train canonical/digits
  timed: false
canonical-digits-untrained:
  method: benchmarks/canonical_probe.py, on the run of canonical-digits
canonical-shapes:
  command: train canonical/shapes data.path=poses/modelnet10.npz data.skip_unreadable=true
  timed: false
canonical-shapes-untrained:
  method: benchmarks/canonical_probe.py, on the run of canonical-shapes

# Measurements and grades. benchmarks/turned_digits.py writes turned.npz.
turned-digits:
  command: train custom data.path=turned.npz data.task=regression data.augment.rotate=0
  timed: false
turned-digits-cnn:
  command: train custom data.path=turned.npz data.task=regression data.augment.rotate=0 model.name=cnn
    model.widths=[16,32] model.kernel_sizes=[5,5] model.max_pool=true model.dense_widths=[128]
    model.dropout=0
  timed: false
solar-cells:
  method: benchmarks/grades.py runs data.path=labels.csv data.columns.label=2 data.image_size=48
    data.duplicates=drop model.widths=[16,32,32] model.strides=[2,2,2] model.primary_types=4
    model.decoder_widths=[32] train.batch_size=32 train.max_steps=300 train.refit_steps=0
unfamiliar:
  method: benchmarks/unfamiliar.py cells digits --foreign xrays.npz blood omniglot --limit 200, on the runs
    classes-0 of solar-cells and turned-digits. The foreign images are from pneumoniamnist.npz, Dataset 1
    of zxaoyou/segmentation_WBC, and images_background_small1
calibration:
  method: benchmarks/calibration.py, on the run classes-0 of solar-cells

# Signals
signal-sets:
  method: benchmarks/signal_sets.py, for each of its two sets, less the times. The next two are its runs with capsules
signals-heartbeats:
  command: train signals data.path=heartbeats.npz data.balance=sampling train.max_steps=600
  timed: false
signals-bearings:
  command: train signals data.path=bearings data.signals.channels=DE train.max_steps=200
  timed: false

# A hyperspectral scene
pines-random:
  command: train hyperspectral data.path=Indian_pines_corrected.npy data.scene.split=random
    data.test_fraction=0.7 data.val_fraction=0.1 data.scene.patch=11
  timed: false
pines-random-softmax:
  command: train hyperspectral data.path=Indian_pines_corrected.npy data.scene.split=random
    data.test_fraction=0.7 data.val_fraction=0.1 data.scene.patch=11 model.head=softmax
  timed: false
pines-area:
  command: train hyperspectral data.path=Indian_pines_corrected.npy
  timed: false
pines-area-softmax:
  command: train hyperspectral data.path=Indian_pines_corrected.npy model.head=softmax
  timed: false
pines-svm:
  method: benchmarks/hyperspectral.py Indian_pines_corrected.npy FOLDER; `seconds` are CPU time
pines-growth:
  method: benchmarks/hyperspectral.py Indian_pines_corrected.npy FOLDER --growth data.scene.patch=3
    train.batch_size=256, with CAPSCTL_FIGURES=0

# Masks
segment-nuclei:
  command: train segment data.path=nuclei data.columns.group=none train.max_steps=500
segment-hippocampus:
  command: train segment data.path=hippocampus
segment-scenes:
  command: train segment data.name=digit-scenes train.max_steps=400
segcaps-nuclei:
  method: train segcaps/nuclei data.path=nuclei data.columns.group=none model.width=8
    train.max_steps=7000, stopped at step 2,867 and resumed with train.max_steps=3500
  timed: false

# Pretrained backbones
probes:
  method: benchmarks/linear_probe.py, with each line's settings; `grid` is its option --grid
photos-scratch:
  command: train custom data.path=cifar10-jpeg-50
photos-capsules:
  command: train custom data.path=cifar10-jpeg-50
    model.backbone=timm/resnet18.a1_in1k
photos-plain:
  command: train custom data.path=cifar10-jpeg-50
    model.backbone=timm/resnet18.a1_in1k model.head=softmax
xrays-scratch:
  command: train custom data.path=pneumoniamnist.npz
xrays-capsules:
  command: train custom data.path=pneumoniamnist.npz
    model.backbone=timm/resnet18.a1_in1k
xrays-plain:
  command: train custom data.path=pneumoniamnist.npz
    model.backbone=timm/resnet18.a1_in1k model.head=softmax
omniglot-scratch:
  command: train custom data.path=images_background_small1 data.subfolders=classes
omniglot-capsules:
  command: train custom data.path=images_background_small1 data.subfolders=classes
    model.backbone=timm/resnet18.a1_in1k
omniglot-plain:
  command: train custom data.path=images_background_small1 data.subfolders=classes
    model.backbone=timm/resnet18.a1_in1k model.head=softmax
omniglot-fine-tuned:
  command: train custom data.path=images_background_small1 data.subfolders=classes
    model.backbone=timm/resnet18.a1_in1k train.fine_tune_steps=200
photos-dinov2:
  command: train custom data.path=cifar10-jpeg-50
    model.backbone=timm/vit_small_patch14_dinov2.lvd142m

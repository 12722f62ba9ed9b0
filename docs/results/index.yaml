# The rows of each table in docs/evidence/results.md. After a change: python scripts/results_page.py
fast:
  - title: With `seed=0`, 1 and 2
    files: [fast-mnist-0, fast-mnist-1, fast-mnist-2]
    data: MNIST
    command: fast/mnist
    published: CapsNet 99.75% (Sabour et al. 2017)
  - title: Wider and longer
    files: [fast-mnist-long]
    data: MNIST
    command: fast/mnist model.widths=[32,64,128,128,128] data.augment.erase=0.25 train.epochs=28
      train.average_decay=0.999 tta.shift=1 loss.reconstruction_weight=0.001
    published: CapsNet 99.75% (Sabour et al. 2017)
  - title: Clothes
    files: [fast-fashion-mnist]
    data: Fashion-MNIST
    command: fast/fashion-mnist
    published: A DeepCaps ensemble 94.73% (Rajasegaran et al. 2019)
  - title: Photographs
    files: [fast-cifar10-jpeg]
    command: fast/cifar10 data.path=cifar10-jpeg
    published: On the original files, MCNet 79.27% and seven CapsNets 89.4%
  - title: Trained on translations only
    files: [fast-affnist-stand-in]
    data: The affNIST stand-in (generated)
    command: fast/affnist data.name=affnist-generated
    published: On the original files, CapsNet 79% and Aff-CapsNets 93.21% (Gu and Tresp 2020)
  - title: Exact pairs
    files: [fast-multimnist]
    data: MultiMNIST (generated)
    command: fast/multimnist
    published: CapsNet about 95% (Sabour et al. 2017)
controls:
  - title: With `seed=0`, 1 and 2
    files: [fast-mnist-softmax-0, fast-mnist-softmax-1, fast-mnist-softmax-2]
    data: MNIST
    command: fast/mnist model.head=softmax
  - title: Trained on translations only
    files: [fast-affnist-stand-in-softmax]
    data: The affNIST stand-in (generated)
    command: fast/affnist data.name=affnist-generated model.head=softmax
  - title: Exact pairs
    files: [fast-multimnist-softmax]
    data: MultiMNIST (generated)
    command: fast/multimnist model.head=softmax
papers:
  - title: CapsNet †
    files: [capsnet-mnist-20-epochs]
    data: MNIST
    command: capsnet/mnist train.epochs=20 train.schedule=triangle
  - title: CapsNet, as in the paper's text
    files: [capsnet-mnist-600-steps]
    data: MNIST
    command: capsnet/mnist train.schedule=triangle train.batch_size=64 train.max_steps=600
  - title: CapsNet, as in the authors' code
    files: [capsnet-mnist-authors-600-steps]
    data: MNIST
    command: capsnet/mnist-authors train.schedule=triangle train.batch_size=64 train.max_steps=600
  - title: CapsNet †
    files: [capsnet-fashion-mnist]
    data: Fashion-MNIST
    command: capsnet/fashion-mnist train.schedule=triangle train.max_steps=3400
  - title: CapsNet, exact pairs
    files: [capsnet-multimnist]
    data: MultiMNIST (generated)
    command: capsnet/multimnist train.schedule=triangle train.max_steps=900
  - title: CapsNet, stopped at 97.5% on translated digits
    files: [capsnet-affnist-stand-in]
    data: The affNIST stand-in (generated)
    command: capsnet/affnist data.name=affnist-generated data.val_fraction=0.05 train.validate_every=50
      train.target_accuracy=0.975 train.max_steps=1500
    published: 79% on the original files, stopped at 99.23% (Sabour et al. 2017)
  - title: The CNN, stopped at 97.5% on translated digits
    files: [cnn-affnist-stand-in]
    data: The affNIST stand-in (generated)
    command: cnn/affnist data.name=affnist-generated data.val_fraction=0.05 train.validate_every=50
      train.target_accuracy=0.975 train.max_steps=1500
    published: 66% on the original files, stopped at 99.22% (Sabour et al. 2017)
  - title: MCNet at half its widths, with Muon in place of Adam
    files: [mcnet-cifar10-jpeg]
    data: CIFAR-10 (JPEG copy)
    command: mcnet/cifar10 data.path=cifar10-jpeg model.filters=128 model.primary_types=16 train.epochs=8
      train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
    published: 79.27% on the original files (Xu et al. 2023)
  - title: That run, resumed for four more epochs
    files: [mcnet-cifar10-jpeg-longer]
    data: CIFAR-10 (JPEG copy)
    command: mcnet/cifar10 data.path=cifar10-jpeg model.filters=128 model.primary_types=16 train.epochs=8
      train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
    resumed: train.epochs=12
    published: 79.27% on the original files (Xu et al. 2023)
  - title: Its baseline, with the same keys
    files: [mcnet-cifar10-jpeg-baseline]
    data: CIFAR-10 (JPEG copy)
    command: mcnet/cifar10-baseline data.path=cifar10-jpeg model.filters=128 model.primary_types=16 train.epochs=8
      train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
    published: 70.6% or 72.9% on the original files (Xu et al. 2023)
  - title: That run, resumed for four more epochs
    files: [mcnet-cifar10-jpeg-baseline-longer]
    data: CIFAR-10 (JPEG copy)
    command: mcnet/cifar10-baseline data.path=cifar10-jpeg model.filters=128 model.primary_types=16 train.epochs=8
      train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
    resumed: train.epochs=12
    published: 70.6% or 72.9% on the original files (Xu et al. 2023)
  - title: MCNet on clothes
    files: [mcnet-fashion-mnist]
    data: Fashion-MNIST
    command: mcnet/fashion-mnist model.filters=128 model.primary_types=16 train.epochs=10
      train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
    published: Above 93% (Xu et al. 2023, unchecked)
  - title: That run, resumed for six more epochs
    files: [mcnet-fashion-mnist-longer]
    data: Fashion-MNIST
    command: mcnet/fashion-mnist model.filters=128 model.primary_types=16 train.epochs=10
      train.optimizer=muon train.lr=5e-3 train.weight_decay=0.05
    resumed: train.epochs=16
    published: Above 93% (Xu et al. 2023, unchecked)
  - title: Small EM model
    files: [em-mnist-short]
    data: MNIST
    command: em/mnist data.val_fraction=0.01 train.max_steps=1700 train.validate_every=425
  - title: Efficient-CapsNet
    files: [efficient-mnist-short]
    data: MNIST
    command: efficient/mnist train.epochs=3
narrow:
  - title: Digits
    files: [mcnet-mnist-narrow]
    data: MNIST
    command: mcnet/mnist model.filters=64 model.primary_types=8 train.batch_size=50 train.max_steps=600
  - title: Trained on translations only
    files: [mcnet-affnist-stand-in-narrow]
    data: The affNIST stand-in (generated)
    command: mcnet/affnist data.name=affnist-generated data.test_limit=2000
      model.filters=64 model.primary_types=8 train.batch_size=50 train.max_steps=600
  - title: Exact pairs
    files: [mcnet-multimnist-narrow]
    data: MultiMNIST (generated)
    command: mcnet/multimnist data.test_limit=2000
      model.filters=64 model.primary_types=8 train.batch_size=50 train.max_steps=600
ablation:
  - title: The baseline CapsNet
    files: [mcnet-ablation-plain-0, mcnet-ablation-plain-1, mcnet-ablation-plain-2]
    command: mcnet/cifar10-baseline data.path=cifar10-jpeg model.filters=64 model.primary_types=8
      train.batch_size=50 train.max_steps=600
    published: 70.6% or 72.9%
  - title: With capsule pooling
    files: [mcnet-ablation-pooling-0, mcnet-ablation-pooling-1, mcnet-ablation-pooling-2]
    command: mcnet/cifar10-baseline model.pooling=longest data.path=cifar10-jpeg model.filters=64 model.primary_types=8
      train.batch_size=50 train.max_steps=600
    published: 0.72 points above the baseline
  - title: With the extractor
    files: [mcnet-ablation-extractor-0, mcnet-ablation-extractor-1, mcnet-ablation-extractor-2]
    command: mcnet/cifar10 model.pooling=none data.path=cifar10-jpeg model.filters=64 model.primary_types=8
      train.batch_size=50 train.max_steps=600
    published: 0.07 points above MCNet
  - title: With both, which is MCNet
    files: [mcnet-ablation-extractor-pooling-0, mcnet-ablation-extractor-pooling-1, mcnet-ablation-extractor-pooling-2]
    command: mcnet/cifar10 data.path=cifar10-jpeg model.filters=64 model.primary_types=8
      train.batch_size=50 train.max_steps=600
    published: 79.27%, in 37% of the time and with 28% of the parameters of the row above
  - title: MCNet with mean pooling
    files: [mcnet-ablation-extractor-mean-0, mcnet-ablation-extractor-mean-1, mcnet-ablation-extractor-mean-2]
    command: mcnet/cifar10 model.pooling=mean data.path=cifar10-jpeg model.filters=64 model.primary_types=8
      train.batch_size=50 train.max_steps=600
    published: Clearly worse than MCNet
# The output of `eval CAPSNET CNN --compare --json`.
robustness:
  - evaluation: affnist-pair-fgsm-scramble
  - evaluation: affnist-pair-bim
own:
  - title: Exactly right sets of labels
    files: [custom-digit-sets]
    data: Zero to three digits (generated)
    command: custom data.path=digit-sets.npz data.multi_label=true
  - title: Many images, with Adam in place of Muon
    files: [custom-cifar10-jpeg]
    command: custom data.path=cifar10-jpeg train.optimizer=adam model.decoder_norm=false
  - title: 26 classes
    files: [custom-pairs26]
    command: custom data.path=pairs26
  - title: 100 classes
    files: [custom-pairs100]
    command: custom data.path=pairs100 train.optimizer=adam model.decoder_norm=false
  - title: A backbone, fine-tuned
    files: [omniglot-fine-tuned]
    data: Omniglot, five alphabets
    command: custom data.path=images_background_small1 data.subfolders=classes
      model.backbone=timm/resnet18.a1_in1k train.fine_tune_steps=200
backbones:
  - title: CIFAR-10 (JPEG copy), 50 a class
    stem: cifar10-jpeg-50
    settings: data.path=cifar10-jpeg-50
  - title: Chest X-rays
    stem: pneumoniamnist
    settings: data.path=pneumoniamnist.npz
  - title: Omniglot, 136 classes of 20 drawings
    stem: omniglot
    settings: data.path=images_background_small1 data.subfolders=classes
  - title: Blood cells, split by photograph
    stem: blood-cells
    settings: data.path=blood-cells/crops.csv data.columns.group=photograph
  - title: CIFAR-10 again, with DINOv2
    stem: cifar10-jpeg-50-dinov2
    settings: data.path=cifar10-jpeg-50
    backbone: timm/vit_small_patch14_dinov2.lvd142m
    methods: [capsules]
    seeds: [0]
  - title: CIFAR-10 again, with the probe on the head's own features
    stem: cifar10-jpeg-50-grid
    settings: data.path=cifar10-jpeg-50
    methods: []
unlabelled:
  - title: Our recipe for a CPU
    files: [scae-mnist-fast]
    data: MNIST
    command: scae/mnist-fast
    published: 98.7%, and a linear probe 99.0%, after 300,000 steps of `scae/mnist` (Kosiorek et al. 2019)
  - title: Points given to the right shape
    files: [scae-constellations]
    data: Constellations (generated)
    command: scae/constellations
other:
  - title: The demo
    files: [demo]
    data: The packaged MNIST sample
    command: demo
  - title: Two routed layers
    files: [stacked-mnist-short]
    data: MNIST
    command: custom data.name=mnist model.hidden_capsules=[32] train.epochs=1 train.optimizer=adam
      model.decoder_norm=false
  - title: A small model for the vote maps, exact pairs
    files: [fast-multimnist-short]
    data: MultiMNIST (generated)
    command: custom data.name=multimnist data.val_fraction=0 data.test_limit=1000 data.augment.rotate=0
      data.augment.scale=0 data.augment.translate=0 model.widths=[16,16,32,32,64,64] model.strides=[2,1,1,1,2,1]
      model.largest_grid=81 model.primary_types=4 train.max_steps=900 train.optimizer=adam model.decoder_norm=false
# Published experiments without a single figure. Presets that have one are listed by themselves.
unrun:
  - command: train mcnet/cifar10-baseline
    published: 70.6% or 72.9%, as MCNet is "8.7%" above it (Xu et al. 2023)
  - command: train mcnet/fashion-mnist
    published: Above 93% (Xu et al. 2023); we could not confirm the figure
  - command: train mcnet/svhn
    published: In Xu et al. 2023; we could not confirm the figure
  - command: train cnn/multimnist
    published: Below CapsNet (Sabour et al. 2017)
  - command: sweep sweeps/capsnet-routing
    published: 99.65% to 99.75%, best with routing and the decoder (Sabour et al. 2017)
  - command: sweep sweeps/mcnet-ablation
    published: The extractor brings most of the gain (Xu et al. 2023)
  - command: train em/smallnorb-azimuth
    published: About 30% fewer errors than `cnn/smallnorb-azimuth` (Hinton et al. 2018)
  - command: train em/smallnorb-elevation
    published: About 30% fewer errors than `cnn/smallnorb-elevation` (Hinton et al. 2018)

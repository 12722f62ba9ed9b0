"""The papers behind the methods that a study may use."""

from collections.abc import Sequence

from capsctl.config import Config, flat_config

_OF_EVERY_STUDY = (
    "Sabour, Frosst and Hinton (2017). Dynamic routing between capsules. NeurIPS.",
    "Loshchilov and Hutter (2019). Decoupled weight decay regularization. ICLR.",
    "Akiba, Sano, Yanase, Ohta and Koyama (2019). Optuna: a next-generation hyperparameter "
    "optimization framework. KDD.",
    "Bergstra, Bardenet, Bengio and Kégl (2011). Algorithms for hyper-parameter optimization. "
    "NeurIPS.",
    "Satterthwaite (1946). An approximate distribution of estimates of variance components. "
    "Biometrics Bulletin 2(6).",
    "Paszke et al. (2019). PyTorch: an imperative style, high-performance deep learning library. "
    "NeurIPS.",
)
_U_NET = (
    "Ronneberger, Fischer and Brox (2015). U-Net: convolutional networks for biomedical image "
    "segmentation. MICCAI."
)
_SEGCAPS = "LaLonde and Bagci (2018). Capsules for object segmentation. MIDL."
_EFFICIENT = (
    "Mazzia, Salvetti and Chiaberge (2021). Efficient-CapsNet: capsule network with self-attention "
    "routing. Scientific Reports 11."
)
_PATH = "Amer and Maul (2019). Path capsule networks. arXiv:1902.03760."
# Each is cited if a setting, written as KEY=VALUE and followed by a space, begins so.
_BY_SETTING = (
    ("model.name=segment ", _U_NET),
    ("model.name=segment ", _SEGCAPS),
    ("model.name=segcaps ", _SEGCAPS),
    ("model.name=efficient ", _EFFICIENT),
    ("model.routing=attention ", _EFFICIENT),
    ("model.name=pathcapsnet ", _PATH),
    ("model.routing=fan-in ", _PATH),
    ("model.name=em ", "Hinton, Sabour and Frosst (2018). Matrix capsules with EM routing. ICLR."),
    (
        "model.name=vb ",
        "Ribeiro, Leontidis and Kollias (2020). Capsule routing via variational Bayes. AAAI.",
    ),
    (
        "model.name=deepcaps ",
        "Rajasegaran et al. (2019). DeepCaps: going deeper with capsule networks. CVPR.",
    ),
    (
        "model.routing=self ",
        "Hahn, Pyeon and Kim (2019). Self-routing capsule networks. NeurIPS.",
    ),
    (
        "model.routing=inverted ",
        "Tsai, Srivastava, Goh and Salakhutdinov (2020). Capsules with inverted dot-product "
        "attention routing. ICLR.",
    ),
    (
        "model.routing=max-min ",
        "Zhao et al. (2019). Capsule networks with max-min normalization. arXiv:1903.09662.",
    ),
    (
        "model.backbone=timm/resnet",
        "He, Zhang, Ren and Sun (2016). Deep residual learning for image recognition. CVPR.",
    ),
    (
        "model.backbone=timm/resnet18.a1_",
        "Wightman, Touvron and Jégou (2021). ResNet strikes back: an improved training procedure "
        "in timm. arXiv:2110.00476.",
    ),
    ("model.backbone=timm/", "Wightman (2019). PyTorch Image Models (timm). Software."),
    (
        "train.optimizer=muon ",
        "Jordan et al. (2024). Muon: an optimizer for hidden layers in neural networks. Blog post.",
    ),
)


def papers_for(configs: Sequence[Config]) -> list[str]:
    """List the papers to cite for a study of these configs, by their authors."""
    settings = [f"{k}={value} " for config in configs for k, value in flat_config(config).items()]
    used = [paper for start, paper in _BY_SETTING if any(s.startswith(start) for s in settings)]
    return sorted({*_OF_EVERY_STUDY, *used})

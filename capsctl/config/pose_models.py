"""The `model` section of the two models that learn poses from known motions, without labels."""

from typing import Literal

from capsctl.config.autoencoders import UnsupervisedConfig, Weight
from capsctl.config.data import DataConfig
from capsctl.config.models import ModelConfig, Widths, built_in
from capsctl.config.section import Width, key

# The keys of the `data` section that mean something for point clouds.
_KEYS_OF_CLOUDS = """name root download path label input points pattern exclude resplit label_map
    skip_unreadable val_fraction test_fraction split_seed folds fold train_limit test_limit"""


@built_in("transforming", "TransformingAutoencoder")
class TransformingConfig(UnsupervisedConfig):
    """The keys of the transforming auto-encoder."""

    motion: Literal["shift", "affine"] = key(
        "shift",
        "With `shift`, a pose is an x and a y. With `affine`, it is a 3x3 matrix, and images are "
        "also turned, scaled and sheared",
    )
    max_shift: float = key(2, "The largest shift along each axis, in pixels", gt=0, le=1000)
    capsules: Width = key(30, "Each has a presence and a pose")
    recognition_units: Width = key(10, "Of a capsule; they read the image")
    generation_units: Width = key(20, "Of a capsule; they draw from its moved pose")
    equivariance_weight: Weight = key(
        0, "Ours: the poses found in the moved image should be the moved poses"
    )


@built_in("canonical", "CanonicalCapsules")
class CanonicalConfig(UnsupervisedConfig):
    """The keys of canonical capsules, which take point clouds."""

    capsules: int = key(10, "The parts that a cloud is split into", ge=3, le=256)
    width: Width = key(128, "Of both encoders, and of a part's descriptor")
    blocks: int = key(3, "An encoder's residual blocks, of two layers each", ge=0, le=64)
    decoder_widths: Widths = key((1280, 640, 320), "The hidden layers of each part's decoder")
    equivariance_weight: Weight = key(5, "The parts' poses should turn with the cloud")
    invariance_weight: Weight = key(1, "Their descriptors should not change as it turns")
    equilibrium_weight: Weight = key(0.001, "All parts should have as many points")
    localisation_weight: Weight = key(1, "A part's points should lie close together")
    canonical_weight: Weight = key(1, "The turned poses should meet their learned targets")
    reconstruction_weight: Weight = key(1, "The Chamfer distance of the redrawn cloud")


def check_pose_models(model: ModelConfig, data: DataConfig, has_tta: bool) -> None:
    """Refuse either model without its kind of data, and keys that it would ignore."""
    if isinstance(model, TransformingConfig) != (data.task == "motions"):
        raise ValueError(
            "data.task=motions and model.name=transforming go together: use the preset "
            "`transforming/mnist`"
        )
    if isinstance(model, CanonicalConfig) != data.has_clouds:
        raise ValueError(
            "point clouds (data.input=points) and model.name=canonical go together: use the preset "
            "`canonical/shapes`"
        )
    if has_tta and isinstance(model, TransformingConfig | CanonicalConfig):
        raise ValueError("poses cannot be averaged over several views: leave out tta")
    if data.has_clouds:
        for name, value in data.model_dump(exclude_defaults=True).items():
            if name not in _KEYS_OF_CLOUDS.split() and value != {}:
                raise ValueError(f"data.{name} is for images, and these are point clouds")

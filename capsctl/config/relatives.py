"""The `model` sections of CapsNet's later relatives."""

from capsctl.config.models import (
    CapsuleModelConfig,
    Decoder,
    EMConfig,
    VectorCapsuleConfig,
    built_in,
)
from capsctl.config.section import Share, Width, key

_FILTERS = "The first convolution's width"


@built_in("ms-capsnet", "MSCapsNet")
class MSCapsNetConfig(VectorCapsuleConfig):
    """The keys of MS-CapsNet, whose primary capsules come at three scales."""

    filters: Width = key(256, _FILTERS)
    dropout: Share = key(0.1, "Of whole capsules")
    primary_types: Width = key(30, "Capsule types of each scale")
    primary_dim: Width = key(
        12, "Of the third scale; the others have one and two thirds of it", multiple_of=3
    )
    routing: str = "fan-in"


@built_in("mlcn", "MLCN")
class MLCNConfig(CapsuleModelConfig):
    """The keys of the multi-lane capsule network."""

    lanes: Width = key(4, "Each gives one dimension of every class's capsule")
    lane_size: Width = key(1, "A lane has 16 times as many channels, and twice as many types")
    lane_type: int = key(2, "1 is one 9x9 convolution, and 2 five smaller ones", ge=1, le=2)


@built_in("pathcapsnet", "PathCapsNet")
class PathCapsNetConfig(VectorCapsuleConfig):
    """The keys of PathCapsNet, which has a small CNN for each type of capsule."""

    filters: Width = key(16, "A path's width")
    dropout: Share = key(0.5, "Of whole paths")
    primary_types: Width = key(10, "Paths, each of which gives one type")
    routing: str = "fan-in"


@built_in("hitnet", "HitNet")
class HitNetConfig(CapsuleModelConfig):
    """The keys of HitNet, which has class capsules but no routing."""

    filters: Width = key(256, "The width of both convolutions")
    class_dim: Width = key(16, "Dimensions of a class's capsule")


@built_in("deepcaps", "DeepCaps")
class DeepCapsConfig(VectorCapsuleConfig):
    """The keys of DeepCaps, which stacks residual cells of capsules."""

    filters: Width = key(128, _FILTERS)
    primary_dim: Width = key(8, "Of the cells' capsules; the first cell has half", multiple_of=2)
    class_dim: Width = 32
    decoder: Decoder = "class-independent"


@built_in("vb", "VBNet")
class VBConfig(EMConfig):
    """The keys of matrix capsules with variational Bayes routing, which are the same as EM's."""

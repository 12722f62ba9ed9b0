"""The `model` sections of CapsNet's later relatives."""

from capsctl.config.models import (
    CapsuleModelConfig,
    Decoder,
    EMConfig,
    Norm,
    SquashingConfig,
    VectorCapsuleConfig,
    Widths,
    built_in,
)
from capsctl.config.section import Share, Width, key

_FILTERS = "The first convolution's width"
_NORM = "After each convolution"


@built_in("ms-capsnet", "MSCapsNet")
class MSCapsNetConfig(SquashingConfig, VectorCapsuleConfig):
    """The keys of MS-CapsNet, whose primary capsules come at three scales."""

    filters: Width = key(256, _FILTERS)
    dropout: Share = key(0.1, "Of whole capsules")
    norm: Norm = key("none", _NORM, later=True)
    primary_types: Width = key(30, "Capsule types of each scale")
    primary_dim: Width = key(
        12, "Of the third scale; the others have one and two thirds of it", multiple_of=3
    )
    routing: str = "fan-in"


@built_in("mlcn", "MLCN")
class MLCNConfig(SquashingConfig):
    """The keys of the multi-lane capsule network."""

    lanes: Width = key(4, "Each gives one dimension of every class's capsule")
    lane_size: Width = key(1, "A lane has 16 times as many channels, and twice as many types")
    lane_type: int = key(2, "1 is one 9x9 convolution, and 2 (MLCN2) five smaller ones", ge=1, le=2)
    norm: Norm = key("none", _NORM, later=True)


@built_in("pathcapsnet", "PathCapsNet")
class PathCapsNetConfig(SquashingConfig, VectorCapsuleConfig):
    """The keys of PathCapsNet, which has a small CNN for each type of capsule."""

    filters: Width = key(16, "A path's width")
    dropout: Share = key(0.5, "Of whole paths")
    norm: Norm = key("none", _NORM, later=True)
    primary_types: Width = key(10, "Paths, each of which gives one type")
    routing: str = "fan-in"


@built_in("hitnet", "HitNet")
class HitNetConfig(CapsuleModelConfig):
    """The keys of HitNet, which has class capsules but no routing."""

    filters: Width = key(256, "The width of both convolutions")
    class_dim: Width = key(16, "Dimensions of a class's capsule")
    norm: Norm = key("none", _NORM, later=True)


@built_in("deepcaps", "DeepCaps")
class DeepCapsConfig(SquashingConfig, VectorCapsuleConfig):
    """The keys of DeepCaps, which stacks residual cells of capsules."""

    filters: Width = key(128, _FILTERS)
    primary_dim: Width = key(8, "Of the cells' capsules; the first cell has half", multiple_of=2)
    class_dim: Width = 32
    decoder: Decoder = "class-independent"


@built_in("dcnet", "DCNet")
class DCNetConfig(SquashingConfig, VectorCapsuleConfig):
    """The keys of DCNet, whose primary capsules come from a densely connected block."""

    block_layers: int = key(8, "Convolutions in a dense block", ge=1, le=64)
    growth: Width = key(32, "The channels that each of them adds")
    norm: Norm = key("none", "After the primary convolution; a block always has it")
    decoder: Decoder = "joined"
    decoder_widths: Widths = (512, 512, 1024)


@built_in("dcnet-plus", "DCNetPlus")
class DCNetPlusConfig(DCNetConfig):
    """The keys of DCNet++, which stacks three such blocks and routes the capsules of each."""

    level_dims: tuple[Width, Width, Width] = key(
        (16, 12, 10), "Dimensions of each level's own class capsules"
    )
    class_dim: Width = key(16, "Of the class capsules that all levels vote for together")
    primary_types: Width = 12
    decoder: Decoder = "joined-grey"
    decoder_widths: Widths = (600, 600, 1200)


@built_in("vb", "VBNet")
class VBConfig(EMConfig):
    """The keys of matrix capsules with variational Bayes routing, which are the same as EM's."""

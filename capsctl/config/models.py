"""The `model` section: one class for each architecture."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field, ValidationInfo, field_validator, model_validator

from capsctl.config.registry import MODELS, ROUTERS, Entry, checked_options
from capsctl.config.section import Iterations, Need, Section, Share, Width, key

Widths = Annotated[tuple[Width, ...], Field(max_length=64)]
Stride = Annotated[int, Field(ge=1, le=4)]
Decoder = Literal["dense", "deconv", "class-independent", "joined", "joined-grey"]
Norm = Literal["none", "batch"]

CAPSULES = Need("a model with capsules", "model.head model.name", lambda c: c.has_capsules)
_SIZED = Need(
    "a model with capsules, or model.head=dense",
    CAPSULES.switches,
    lambda c: c.has_capsules or getattr(c.model, "head", None) == "dense",
)
DECODER = Need(
    "capsules and a loss.reconstruction_weight above 0",
    "loss.reconstruction_weight model.head model.name",
    lambda c: c.has_decoder,
)
_DENSE = Need("model.decoder=dense", "model.decoder", lambda c: c.model.decoder == "dense")
_LAYERS = Need(
    "model.decoder=dense, joined or joined-grey",
    "model.decoder",
    lambda c: c.model.decoder in ("dense", "joined", "joined-grey"),
)
_BUILT_IN_ROUTER = Need(
    "a built-in router, as a plug-in's squashes in its own way",
    "model.routing",
    lambda c: ROUTERS.is_built_in(getattr(c.model, "routing", "dynamic")),
)
_POSITIONS = Need(
    "a model whose capsules have positions", "model.name", lambda c: c.model.has_positions
)
_BACKBONE = (Need("model.backbone", "model.backbone", lambda c: c.model.backbone),)
_NO_BACKBONE = (Need("model.backbone=null", "model.backbone", lambda c: not c.model.backbone),)
_FILTERS = "The first convolution's width"
_TYPES = "Capsule types at a position"
_ITERATIONS = "1 means uniform couplings"
_NORM = "After each convolution"
_WIDTHS = "Each convolution's width"


def router_takes(what: str) -> tuple[Need, Need]:
    """Give the conditions of a key that needs capsules, and a router that takes `what`."""
    names = " or ".join(name for name, entry in ROUTERS.items() if what in entry.takes)
    takes = Need(
        f"model.routing={names}, or a plug-in's router that takes `{what}`",
        "model.routing",
        lambda c: what in ROUTERS[c.model.routing].takes,
    )
    return takes, CAPSULES


def check_strides(widths: Sequence[int], strides: Sequence[int]) -> None:
    if len(widths) != len(strides):
        raise ValueError("model.strides needs one stride for each of model.widths")


class ModelConfig(Section):
    """The architecture; see [models.md](models.md)."""

    shared: ClassVar = {
        "fixed": "the saved weights belong to that architecture",
        "clears": ("published.",),
    }

    learns_without_labels: ClassVar[bool] = False
    # How a study's Methods describe the network, and what replaces its capsules in the plain twin.
    in_words: ClassVar[str] = ""
    twin_in_words: ClassVar[str] = "global average pooling and a linear layer replaced the capsules"

    name: str = key("capsnet", "A built-in model, or a plug-in's", clears=("model.", "published."))
    init_from: str | None = key(
        None,
        "A [run to start from](../guides/few-images.md); the classes may differ",
        path="if it exists",
        later=True,
    )

    @property
    def is_staged(self) -> bool:
        """Say whether the head learns first, on a frozen backbone."""
        return False

    @property
    def has_margin_loss(self) -> bool:
        """Say whether its capsules are known to learn by the margin loss. A plug-in's are not."""
        return False


class CapsuleModelConfig(ModelConfig):
    """A model whose class capsules can be decoded."""

    decoder: Decoder = key("dense", "What draws the reconstructions", needs=(DECODER,))
    decoder_widths: Widths = key((512, 1024), "Its hidden layers", needs=(DECODER, _LAYERS))
    decoder_norm: bool = key(
        False,
        "Batch norm in it, and a start at the images' mean brightness. It draws well much sooner",
        needs=(DECODER, _DENSE),
        later=True,
    )
    decoder_resolution: Width | None = key(
        None, "The longest side drawn; larger images are scaled up from it", needs=(DECODER,)
    )


class SquashingConfig(CapsuleModelConfig):
    """A built-in model of squashed vector capsules. A plug-in's model squashes in its own way."""

    squash: Literal["standard", "exponential", "tanh"] | None = key(
        None,
        "[The squashing function](models.md#squash-and-loss) of every layer. Without it, each "
        "has its paper's",
        needs=(CAPSULES, _BUILT_IN_ROUTER),
        later=True,
    )

    @property
    def has_margin_loss(self) -> bool:
        routing = getattr(self, "routing", "dynamic")
        return ROUTERS.is_built_in(routing) and routing not in ("self", "inverted")


class VectorCapsuleConfig(CapsuleModelConfig):
    """A model that routes vector capsules."""

    has_positions: ClassVar[bool] = True

    primary_types: Width = key(32, _TYPES, needs=(_SIZED,))
    primary_dim: Width = key(8, "Dimensions of a primary capsule", needs=(_SIZED,))
    class_dim: Width = key(16, "Dimensions of a routed capsule", needs=(_SIZED,))
    hidden_capsules: Widths = key(
        (), "Routed layers before the classes, such as `[32]`", needs=(CAPSULES,)
    )
    routing: str = key(
        "dynamic",
        "One of [the routers](models.md#routers), or a [plug-in's](../contribute/plugins.md)",
        needs=(CAPSULES,),
        clears=("model.router.", "published."),
    )
    router: dict[str, Any] = key(
        {},
        "`model.router.NAME` is an option of that router",
        needs=(CAPSULES,),
        validate_default=True,
    )
    routing_iterations: Iterations = key(
        3, _ITERATIONS, needs=router_takes("iterations"), neutral=1
    )
    learned_priors: bool = key(
        False,
        "Learned initial logits, or a learned term in attention's couplings",
        needs=router_takes("priors"),
    )
    none_of_the_above: bool = key(
        False,
        "One more routing logit, fixed at 0; it is not a class",
        needs=router_takes("none_of_the_above"),
    )
    routing_bias: bool = key(False, "A learned bias before the squash", needs=router_takes("bias"))
    share_transforms: bool = key(
        False,
        "One transform for each type at all positions (Aff-CapsNets)",
        needs=(_POSITIONS, CAPSULES),
    )
    transform_lr_scale: Annotated[float, Field(ge=0)] | Literal["auto"] = key(
        1.0,
        "The transforms' multiple of the learning rate. `auto` is the factor by which "
        "[`adaptive` and `max-min`](models.md#routers) shrink them, and otherwise 1",
        needs=(CAPSULES,),
        later=True,
    )

    @field_validator("router")
    @classmethod
    def _options_of_the_router(cls, options: Any, info: ValidationInfo) -> dict[str, Any]:
        return checked_options(ROUTERS, info.data.get("routing"), options)


C = TypeVar("C", bound=type[ModelConfig])


def built_in(name: str, encoder: str) -> Callable[[C], C]:
    """Register a config class as the model `name`, whose encoder is imported only when used."""

    def register(config: C) -> C:
        MODELS.add(name, Entry(f"capsctl.models.{name.replace('-', '_')}:{encoder}", config))
        return config

    return register


@built_in("capsnet", "CapsNet")
class CapsNetConfig(SquashingConfig, VectorCapsuleConfig):
    filters: Width = key(256, _FILTERS)
    convolutions: int = key(1, "Of 9x9, before the primary capsules' own", ge=1, le=8, later=True)
    padding: Literal["valid", "same"] = key("valid", "Of every convolution")
    initialization: Literal["pytorch", "authors"] = key(
        "pytorch", "`authors` is their code's: truncated normals, and biases of 0.1", later=True
    )
    divide_by_types: bool = key(
        False, "Divide the primary convolution by `primary_types`, as their code does", later=True
    )
    norm: Norm = key("none", _NORM, later=True)


@built_in("mcnet", "MCNet")
class MCNetConfig(SquashingConfig, VectorCapsuleConfig):
    filters: int = key(256, "The widest convolution; the others are shares of it", ge=4, le=65_536)
    extractor: bool = key(True, "The four paths; `false` gives CapsNet's two convolutions")
    pooling: Literal["longest", "mean", "none", "half", "window"] = key(
        "longest", "[Which primary capsules](models.md#capsule-pooling) are routed"
    )
    pooling_window: int = key(
        2,
        "The side of the windows that are averaged",
        ge=2,
        le=64,
        needs=(
            Need("model.pooling=window", "model.pooling", lambda c: c.model.pooling == "window"),
        ),
        later=True,
    )
    norm: Norm = key("none", _NORM, later=True)
    decoder: Decoder = "deconv"


@built_in("cnn", "CNN")
class CNNConfig(ModelConfig):
    widths: Widths = key((256, 256, 128), _WIDTHS)
    kernel_sizes: Widths = key((5, 5, 5), "Each convolution's size")
    max_pool: bool = key(False, "2x2 pooling after each convolution")
    dense_widths: Widths = key((328, 192), "The dense layers")
    dropout: Share = key(0.5, "Before the output")

    @model_validator(mode="after")
    def _one_odd_kernel_for_each_layer(self) -> Self:
        if len(self.widths) != len(self.kernel_sizes) or not all(k % 2 for k in self.kernel_sizes):
            raise ValueError("model.kernel_sizes needs one odd size for each of model.widths")
        return self


@built_in("em", "EMNet")
class EMConfig(CapsuleModelConfig):
    filters: Width = key(64, _FILTERS)
    primary_types: Width = key(8, _TYPES)
    conv_types: tuple[Width, Width] = key((16, 16), "Types in the two capsule convolutions")
    routing_iterations: Iterations = key(3, _ITERATIONS)


@built_in("efficient", "EfficientCapsNet")
class EfficientConfig(SquashingConfig, VectorCapsuleConfig):
    has_positions: ClassVar[bool] = False

    primary_types: Width = 16
    routing: str = "attention"
    learned_priors: bool = True


@built_in("fast", "FastNet")
class FastConfig(SquashingConfig, VectorCapsuleConfig):
    in_words: ClassVar[str] = "in which 3x3 convolutions with batch norm feed two capsule layers"

    widths: Widths = key((32, 32, 64, 64, 128, 128), _WIDTHS, min_length=1, needs=_NO_BACKBONE)
    strides: tuple[Stride, ...] = key(
        (2, 1, 2, 1, 2, 1), "Each convolution's stride", needs=_NO_BACKBONE
    )
    downsample: Literal["stride", "pool"] = key(
        "stride",
        "`pool` convolves at full size, then max-pools by the stride",
        needs=_NO_BACKBONE,
        later=True,
    )
    trunk: Literal["plain", "airbench"] = key(
        "plain",
        "[`airbench`](models.md#fast) whitens the input, has GELU in place of ReLU, and does not "
        "train the batch norms' scales",
        needs=_NO_BACKBONE,
        later=True,
    )
    largest_grid: Width = key(
        36,
        "Stride-2 layers are put in front until the grid has at most this many positions",
        needs=_NO_BACKBONE,
    )
    spectral_width: Width | None = key(
        None,
        "A 1x1 convolution first mixes each pixel's bands into this many channels",
        needs=_NO_BACKBONE,
        later=True,
    )
    backbone: str | None = key(None, "A timm model in place of the convolutions")
    pretrained: bool = key(True, "Download its published weights to start from", needs=_BACKBONE)
    transfer: Literal["joint", "staged"] = key(
        "joint",
        "[`staged`](../guides/few-images.md) trains the head first; `joint` trains everything "
        "from the start",
        needs=_BACKBONE,
        neutral="staged",
        later=True,
    )
    backbone_side: int = key(
        96, "Smaller images are scaled up to this for it", ge=64, le=4096, needs=_BACKBONE
    )
    backbone_lr_scale: float = key(
        0.05, "Its share of the learning rate; 0 freezes it", ge=0, needs=_BACKBONE
    )
    head: Literal["capsules", "softmax", "dense"] = key(
        "capsules",
        "The controls: `softmax` averages over positions, and `dense` is of the capsules' size",
    )
    primary_types: Width = 8
    decoder_widths: Widths = (128, 256)
    decoder_resolution: Width | None = 40

    @property
    def is_staged(self) -> bool:
        return self.backbone is not None and self.transfer == "staged"

    @model_validator(mode="after")
    def _one_stride_for_each_layer(self) -> Self:
        check_strides(self.widths, self.strides)
        return self

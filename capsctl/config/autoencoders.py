"""The `model` section of the stacked capsule autoencoders."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from capsctl.config.models import ModelConfig, Norm, Stride, Widths, built_in, check_strides
from capsctl.config.section import Width, key

Weight = Annotated[float, Field(ge=0)]


class UnsupervisedConfig(ModelConfig):
    """A model that learns without labels, by a loss of its own."""

    learns_without_labels = True

    @property
    def term_weights(self) -> dict[str, float]:
        """Give the weight of each term of the loss, by its key's name without "_weight"."""
        return {
            name.removesuffix("_weight"): value for name, value in self if name.endswith("_weight")
        }


class AutoencoderConfig(UnsupervisedConfig):
    """The keys of the object capsules and their losses, which both autoencoders have."""

    objects: Width = key(32, "Object capsules")
    object_dim: Width = key(32, "An object's features")
    blocks: int = key(3, "Of the set transformer", ge=0, le=64)
    heads: Width = key(1, "Of its attention")
    attention_width: Width = key(16, "Of its blocks")
    object_inputs: Width = key(256, "What it gives to each object")
    initial_spread: float = key(1, "Scales the first weights of the layers that give poses", gt=0)
    active_objects: Annotated[float, Field(gt=0)] | None = key(
        None, "How many an image should have. Without it, `objects` / `data.clusters`"
    )
    deformation_weight: Weight = key(10, "Keeps an object's parts near their usual poses")
    prior_within_weight: Weight = key(2, "Holds each image to `active_objects`")
    prior_between_weight: Weight = key(0.35, "Makes all objects as often present")

    @model_validator(mode="after")
    def _heads_divide_the_widths(self) -> Self:
        """Refuse widths that cannot be shared equally among the heads of attention."""
        if self.attention_width % self.heads or self.object_inputs % self.heads:
            raise ValueError("model.heads must divide attention_width and object_inputs")
        return self


@built_in("scae", "SCAE")
class SCAEConfig(AutoencoderConfig):
    """The keys of the autoencoder for images, which adds part capsules and their templates."""

    widths: Widths = key((128, 128, 128, 128), "Each convolution's width", min_length=1)
    strides: tuple[Stride, ...] = key((2, 2, 1, 1), "Each convolution's stride")
    norm: Norm = key("none", "After each convolution, and of each object's presence logit")
    parts: Width = key(40, "Part capsules, each with a template")
    special_features: Width = key(16, "A part's, besides its pose and presence")
    template_size: int = key(11, "A template's side", ge=2, le=32)
    template_lr_scale: float = key(1, "The templates' multiple of the learning rate", gt=0)
    alpha: bool = key(True, "Learned opacity; without it, brighter means more opaque")
    target: Literal["pixels", "edges", "sobel-sum"] = key(
        "pixels",
        "What the templates should draw. `edges` is the size of Sobel's gradient. `sobel-sum` is "
        "the authors': how far dx + dy lies from its median, scaled for each channel",
    )
    pixel_deviation: float = key(1, "Of each Gaussian in a pixel's mixture", ge=0.15)
    mask: Literal["hard", "soft"] = key(
        "hard", "Attention goes to the most present parts alone, or to each by its presence"
    )
    posterior_within_weight: Weight = key(0.7, "Lets few objects explain an image's parts")
    posterior_between_weight: Weight = key(0.2, "Lets all objects explain those of a batch")
    invariance_weight: Weight = key(
        0, "Ours: an image and a turned, sheared and scaled copy should have the same objects"
    )
    presence: Literal["prior", "posterior"] = key(
        "prior", "What is clustered: an object's own presence, or its share of the parts"
    )

    @model_validator(mode="after")
    def _one_stride_for_each_layer(self) -> Self:
        check_strides(self.widths, self.strides)
        return self


@built_in("constellation", "ConstellationAutoencoder")
class ConstellationConfig(AutoencoderConfig):
    """The keys of the autoencoder for points, which has object capsules only."""

    votes: Width = key(4, "Points that an object expects")
    single_points_weight: Weight = key(10, "Turns off an object that wins only one point")
    count_weight: Weight = key(0, "Ours: turns on only as many objects as the points need")
    crowding_weight: Weight = key(0, "Ours: an object should take no more points than it has votes")
    posterior_within_weight: Weight = key(0, "Lets few objects explain an image's parts")
    vote_presence: bool = key(True, "A vote has a presence of its own, besides its object's")
    small_start: bool = key(False, "Ours: objects and their deviations start near the shapes' size")
    # The rest only change the defaults.
    objects: Width = 3
    blocks: int = Field(4, ge=0, le=64)
    heads: Width = 4
    attention_width: Width = 128
    object_inputs: Width = 32
    active_objects: Annotated[float, Field(gt=0)] = 1.5
    prior_within_weight: Weight = 1
    prior_between_weight: Weight = 1

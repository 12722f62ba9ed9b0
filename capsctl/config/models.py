"""The `model` section: one class for each architecture."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from capsctl.config.section import Iterations, Section, Share, Width

Widths = Annotated[tuple[Width, ...], Field(max_length=64)]
Stride = Annotated[int, Field(ge=1, le=4)]


class CapsuleModelConfig(Section):
    """A model whose class capsules can be decoded."""

    decoder: Literal["dense", "deconv"] = "dense"
    decoder_widths: Widths = (512, 1024)
    decoder_norm: bool = False
    decoder_resolution: Width | None = None


class VectorCapsuleConfig(CapsuleModelConfig):
    """A model that routes vector capsules."""

    primary_types: Width = 32
    primary_dim: Width = 8
    class_dim: Width = 16
    hidden_capsules: Widths = ()
    routing: Literal["dynamic", "attention", "uniform"] = "dynamic"
    routing_iterations: Iterations = 3
    learned_priors: bool = False
    none_of_the_above: bool = False
    routing_bias: bool = False
    share_transforms: bool = False


class CapsNetConfig(VectorCapsuleConfig):
    name: Literal["capsnet"] = "capsnet"
    filters: Width = 256
    padding: Literal["valid", "same"] = "valid"


class MCNetConfig(VectorCapsuleConfig):
    name: Literal["mcnet"] = "mcnet"
    filters: int = Field(256, ge=4, le=65_536)
    extractor: bool = True
    pooling: Literal["longest", "mean", "none"] = "longest"
    decoder: Literal["dense", "deconv"] = "deconv"


class CNNConfig(Section):
    name: Literal["cnn"] = "cnn"
    widths: Widths = (256, 256, 128)
    kernel_sizes: Widths = (5, 5, 5)
    max_pool: bool = False
    dense_widths: Widths = (328, 192)
    dropout: Share = 0.5

    @model_validator(mode="after")
    def _one_odd_kernel_for_each_layer(self) -> Self:
        if len(self.widths) != len(self.kernel_sizes) or not all(k % 2 for k in self.kernel_sizes):
            raise ValueError("model.kernel_sizes needs one odd size for each of model.widths")
        return self


class EMConfig(CapsuleModelConfig):
    name: Literal["em"] = "em"
    filters: Width = 64
    primary_types: Width = 8
    conv_types: tuple[Width, Width] = (16, 16)
    routing_iterations: Iterations = 3


class EfficientConfig(VectorCapsuleConfig):
    name: Literal["efficient"] = "efficient"
    primary_types: Width = 16
    routing: Literal["dynamic", "attention", "uniform"] = "attention"
    learned_priors: bool = True


class FastConfig(VectorCapsuleConfig):
    name: Literal["fast"] = "fast"
    widths: Annotated[Widths, Field(min_length=1)] = (32, 32, 64, 64, 128, 128)
    strides: tuple[Stride, ...] = (2, 1, 2, 1, 2, 1)
    downsample: Literal["stride", "pool"] = "stride"
    largest_grid: Width = 36
    backbone: str | None = None
    pretrained: bool = True
    backbone_side: int = Field(96, ge=64, le=4096)
    backbone_lr_scale: float = Field(0.05, ge=0)
    head: Literal["capsules", "softmax"] = "capsules"
    primary_types: Width = 8
    decoder_widths: Widths = (128, 256)
    decoder_resolution: Width | None = 40

    @model_validator(mode="after")
    def _one_stride_for_each_layer(self) -> Self:
        if len(self.widths) != len(self.strides):
            raise ValueError("model.strides needs one stride for each of model.widths")
        return self


ModelConfig = CapsNetConfig | MCNetConfig | CNNConfig | EMConfig | EfficientConfig | FastConfig

MODEL_CONFIGS: dict[str, type[Section]] = {
    config.model_fields["name"].default: config for config in get_args(ModelConfig)
}

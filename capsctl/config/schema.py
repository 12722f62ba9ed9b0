"""The whole config."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from capsctl import limits
from capsctl.config.data import DataConfig
from capsctl.config.models import CapsuleModelConfig, ModelConfig
from capsctl.config.section import Count, Section, Share

Accuracy = Annotated[float, Field(gt=0, le=1)]


class LossConfig(Section):
    reconstruction_weight: float = Field(0.0005, ge=0)
    reconstruction_pixels: Count | None = None


class TrainConfig(Section):
    epochs: Count | None = None
    max_steps: Count | None = None
    min_steps: Count | None = None
    batch_size: Count = 128
    accumulate: Count = 1

    optimizer: Literal["adam", "muon"] = "adam"
    lr: float = Field(1e-3, gt=0, le=1e30)
    schedule: Literal["exponential", "one-cycle", "triangle", "constant"] = "exponential"
    decay_rate: float = Field(0.96, gt=0, le=1)
    decay_steps: Count = 2000
    min_lr: float = Field(1e-6, ge=0)
    warmup: Share = 0.15
    weight_decay: float = Field(0, ge=0)
    average_decay: Share = 0

    validate_every: Count | None = None
    patience: Count | None = None
    target_accuracy: Accuracy | None = None
    log_every: Count = 10
    checkpoint_every: Count = 5000
    checkpoint_minutes: float = Field(3, gt=0)

    @property
    def rises_and_falls(self) -> bool:
        """Whether the rate warms up, and then reaches zero at the run's end."""
        return self.schedule in ("one-cycle", "triangle")


class TTAConfig(Section):
    """The views of an image whose scores are averaged when a trained model classifies it."""

    flip: bool = False
    shift: int = Field(0, ge=0, le=limits.IMAGE_SIDE)

    @property
    def views(self) -> int:
        return (5 if self.shift else 1) * (2 if self.flip else 1)


class RuntimeConfig(Section):
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None
    kernels: Literal["auto", "tuned", "reference"] = "auto"
    deterministic: bool = False
    triton: bool = True
    cuda_graph: bool = True


class PublishedConfig(Section):
    """The figure that a preset aims at. Reports show it beside ours."""

    accuracy: Accuracy | None = None
    source: str | None = None


class Config(Section):
    seed: int = Field(0, ge=0, lt=2**32)
    data: DataConfig = Field(default_factory=DataConfig)
    model: ModelConfig = Field(discriminator="name")
    loss: LossConfig = Field(default_factory=LossConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    tta: TTAConfig = Field(default_factory=TTAConfig)
    runtime: RuntimeConfig = Field(default_factory=RuntimeConfig)
    published: PublishedConfig = Field(default_factory=PublishedConfig)

    @property
    def has_capsules(self) -> bool:
        head = getattr(self.model, "head", "capsules")
        return isinstance(self.model, CapsuleModelConfig) and head == "capsules"

    @property
    def has_decoder(self) -> bool:
        return self.has_capsules and self.loss.reconstruction_weight > 0

    @property
    def aids(self) -> list[str]:
        """What a figure from this config must be said to use."""
        views = [f"test-time augmentation ({self.tta.views} views)"] * (self.tta.views > 1)
        return views + ["averaged weights"] * (self.train.average_decay > 0)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        data, train = self.data, self.train
        if (data.name is None) == (data.path is None):
            raise ValueError(
                "give either data.path=FOLDER for your own images, or data.name=mnist (say)"
            )
        if data.folds is not None and data.fold >= data.folds:
            raise ValueError(f"data.fold counts from 0, so it must be below {data.folds}")
        if train.accumulate > train.batch_size:
            raise ValueError("train.accumulate cannot be larger than train.batch_size")
        return self

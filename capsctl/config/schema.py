"""The whole config."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from capsctl import limits
from capsctl.config import linear, relatives  # noqa: F401 (registers those models)
from capsctl.config.autoencoders import ConstellationConfig, SCAEConfig
from capsctl.config.bands import check_scene
from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.config.data_needs import LABELS, OTHER_DATA
from capsctl.config.loss import CLASSES, LossConfig
from capsctl.config.masks import NO_MASKS
from capsctl.config.models import DECODER, CapsuleModelConfig, ModelConfig
from capsctl.config.pose_models import check_pose_models
from capsctl.config.registry import DATASETS, MODELS
from capsctl.config.section import Count, Need, Section, Share, key
from capsctl.config.segmenters import SegmenterConfig
from capsctl.config.signal_model import SignalNetConfig
from capsctl.config.signals import NO_SIGNALS

Accuracy = Annotated[float, Field(gt=0, le=1)]

LENGTHS = ("train.epochs", "train.max_steps", "train.min_steps")
_TUNED = Need(
    "runtime.kernels=auto or tuned", "runtime.kernels", lambda c: c.runtime.kernels != "reference"
)
_VALIDATION = Need(
    "validation data: set data.val_fraction",
    "data.val_fraction data.folds data.name",
    lambda c: c.data.val_fraction or c.data.folds or c.data.path,
)


def _schedule(*names: str) -> tuple[Need]:
    """Give the condition of a key that only these learning-rate schedules use."""
    text = f"train.schedule={' or '.join(names)}"
    return (Need(text, "train.schedule", lambda c: c.train.schedule in names),)


class TrainConfig(Section):
    """The run's length, its optimiser, and what it records."""

    epochs: Count | None = key(
        None,
        "The first limit reached ends the run. With no limit, 10 epochs",
        replaces=("train.max_steps",),
        lowering_clears=("train.min_steps",),
    )
    max_steps: Count | None = key(None, "The other limit", replaces=LENGTHS)
    min_steps: Count | None = key(
        None,
        "More epochs if `epochs` gives fewer steps than this",
        needs=(Need("train.epochs", "train.epochs", lambda c: c.train.epochs),),
    )
    fine_tune_steps: int = key(
        0,
        "Steps with the backbone unfrozen, after the head's; at most half of `max_steps`. They are "
        "kept only if validation gains",
        ge=0,
        le=2**40,
        needs=(
            Need(
                "model.backbone and model.transfer=staged",
                "model.backbone model.transfer model.name",
                lambda c: c.model.is_staged,
            ),
            _VALIDATION,
        ),
        later=True,
    )
    batch_size: Count = key(
        128,
        "Over all processes together",
        fixed="the place in the epoch depends on it (train.accumulate may change)",
    )
    accumulate: Count = key(
        1, "Cut each batch into this many pieces, to save memory. Batch norm sees the pieces"
    )

    optimizer: Literal["adam", "muon", "rmsprop"] = key(
        "adam",
        "[Muon](models.md#fast) trains the hidden convolutions, and Adam the rest. "
        "`rmsprop` is TensorFlow's, as in `scae/mnist`",
        fixed="the saved state belongs to that optimiser",
        later=True,
    )
    muon_momentum: Share = key(
        0.9,
        "The share of its last direction that each step of Muon keeps",
        needs=(
            Need("train.optimizer=muon", "train.optimizer", lambda c: c.train.optimizer == "muon"),
        ),
        later=True,
    )
    lr: float = key(1e-3, "The learning rate", gt=0, le=1e30)
    schedule: Literal["exponential", "one-cycle", "triangle", "constant"] = key(
        "exponential", "After a rise, `one-cycle` falls to zero along a cosine, `triangle` a line"
    )
    decay_rate: float = key(
        0.96, "lr * rate^(step / decay_steps)", gt=0, le=1, needs=_schedule("exponential")
    )
    decay_steps: Count = key(2000, "Steps for each such fall", needs=_schedule("exponential"))
    min_lr: float = key(1e-6, "The floor of the rate", ge=0, needs=_schedule("exponential"))
    warmup: Share = key(
        0.15, "The share of the run spent rising", needs=_schedule("one-cycle", "triangle")
    )
    weight_decay: float = key(0, "Decoupled, and not of biases or norms", ge=0)
    average_decay: Share = key(
        0,
        "Above 0 (0.999, say), a moving average of the weights is what is validated and saved",
        fixed="the saved weights were averaged, or not, at that rate",
        later=True,
    )
    refit_steps: int = key(
        0,
        "Steps of [refitting the decoder](models.md#decoders) afterwards; at most 4 for each one "
        "of training",
        ge=0,
        le=10**6,
        needs=(DECODER, NO_MASKS),
        incidental=True,
        later=True,
    )

    validate_every: Count | None = key(
        None,
        "In steps. Without it, each epoch, or less often if validation is the larger split",
        needs=(_VALIDATION,),
    )
    patience: Count | None = key(
        None, "Stop after this many validations without a gain", needs=(_VALIDATION, LABELS)
    )
    target_accuracy: Accuracy | None = key(
        None, "Stop at this validation accuracy", needs=(_VALIDATION, LABELS, CLASSES, NO_MASKS)
    )
    log_every: Count = key(10, "In steps", incidental=True)
    checkpoint_every: Count = key(5000, "Save at these steps", incidental=True)
    checkpoint_minutes: float = key(3, "And after this long", gt=0, incidental=True)

    @property
    def rises_and_falls(self) -> bool:
        """Say whether the learning rate warms up, and then reaches zero at the run's end."""
        return self.schedule in ("one-cycle", "triangle")


class TTAConfig(Section):
    """Test-time augmentation: the scores of several views are averaged, in the final test, `eval`,
    `predict`, Python and ONNX. Capsule vectors and validation use the plain image."""

    shared: ClassVar = {"adjustable": True, "later": True}

    flip: bool = key(False, "Each view is also mirrored", needs=(NO_SIGNALS,))
    shift: int = key(
        0,
        "Four more views, moved each way by this many pixels",
        ge=0,
        le=limits.IMAGE_SIDE,
        needs=(NO_MASKS, NO_SIGNALS),
    )

    @property
    def views(self) -> int:
        """Count the copies of an image that are scored, with the image itself."""
        return (5 if self.shift else 1) * (2 if self.flip else 1)


class RuntimeConfig(Section):
    """Where and how the model runs."""

    shared: ClassVar = {"adjustable": True, "incidental": True, "local": True}

    device: str = key(
        "auto",
        "`cpu`, `cuda`, `cuda:N` or `mps`; `auto` takes a GPU if one works",
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
    )
    precision: Literal["auto", "fastest", "float32", "bfloat16", "float16"] = key(
        "auto",
        "`auto` is half precision with tuned kernels on CUDA, and float32 elsewhere. `fastest` "
        "also takes bfloat16 on a CPU that has instructions for it",
        incidental=False,
        local=False,
    )
    threads: Annotated[int, Field(ge=1, le=4096)] | None = key(
        None, "CPU threads. Without it, PyTorch's choice, within the cores that the process may use"
    )
    kernels: Literal["auto", "tuned", "reference"] = key(
        "auto",
        "Tuned where that pays, tuned wherever possible, or the plain equations",
        incidental=False,
        local=False,
    )
    deterministic: bool = key(False, "Repeatable on a GPU too, but slower and without Triton")
    triton: bool = key(True, "Try our Triton kernels when training on CUDA", needs=(_TUNED,))
    compile: bool | Literal["auto"] = key(
        "auto",
        "`torch.compile` for the training step; `auto` tries it on CUDA, in a run that repays it",
        later=True,
    )
    cuda_graph: bool = key(True, "The whole training step as a CUDA graph", needs=(_TUNED,))


class PublishedConfig(Section):
    """The figure that a preset aims at. Reports show it beside yours."""

    shared: ClassVar = {"incidental": True}

    accuracy: Accuracy | None = key(None, "From 0 to 1")
    source: str | None = key(None, "Who published it", text=True)


class Config(Section):
    """Holds every setting of a run, in sections."""

    seed: int = key(
        0,
        "Fixes weights, splits, subsets, order and augmentation",
        ge=0,
        lt=2**32,
        fixed=OTHER_DATA,
        incidental=True,
    )
    data: DataConfig = Field(default_factory=DataConfig)
    model: SerializeAsAny[ModelConfig]
    loss: LossConfig = Field(default_factory=LossConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    tta: TTAConfig = Field(default_factory=TTAConfig)
    runtime: RuntimeConfig = Field(default_factory=RuntimeConfig)
    published: PublishedConfig = Field(default_factory=PublishedConfig)

    @field_validator("model", mode="before")
    @classmethod
    def _as_the_named_models_section(cls, model: Any) -> Any:
        is_plain = isinstance(model, dict)
        return MODELS[model["name"]].options.model_validate(model) if is_plain else model

    @property
    def has_capsules(self) -> bool:
        head = getattr(self.model, "head", "capsules")
        return isinstance(self.model, CapsuleModelConfig | SegmenterConfig) and head == "capsules"

    @property
    def has_decoder(self) -> bool:
        return self.has_capsules and self.loss.reconstruction_weight > 0

    @property
    def has_margin_loss(self) -> bool:
        if self.loss.function is not None:
            return self.loss.function == "margin"
        return self.has_capsules and self.model.has_margin_loss

    @property
    def aids(self) -> list[str]:
        """List what a figure from this config must be said to use."""
        aids = []
        if self.tta.views > 1:
            aids.append(f"test-time augmentation ({self.tta.views} views)")
        if self.train.average_decay > 0:
            aids.append("averaged weights")
        if least := self.data.masks.min_size:
            aids.append(f"objects under {least:,} pixels removed")
        return aids

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Refuse settings of different sections that do not go together."""
        data, train = self.data, self.train
        if (data.name is None) == (data.path is None):
            raise ValueError(
                "give either data.path=FOLDER for your own images, or data.name=mnist (say)"
            )
        if data.folds is not None and data.fold >= data.folds:
            raise ValueError(f"data.fold counts from 0, so it must be below {data.folds}")
        if isinstance(self.model, SCAEConfig) and data.clusters is None:
            raise ValueError("say how many clusters to find, as in data.clusters=10")
        if isinstance(self.model, ConstellationConfig) != (data.name == "constellations"):
            raise ValueError("model.name=constellation and data.name=constellations go together")
        if data.name == "constellations" and (
            data.augment != AugmentConfig() or data.crop or self.tta.views > 1
        ):
            raise ValueError("constellations are points: leave out data.augment, data.crop and tta")
        if isinstance(self.model, SegmenterConfig) != (data.task == "masks"):
            raise ValueError(
                "data.task=masks and a model of masks go together: use the preset `segment`"
            )
        named_masks = data.name == "digit-scenes" and DATASETS.is_built_in(data.name)
        if data.name and named_masks != (data.task == "masks"):
            raise ValueError("data.name=digit-scenes is the one named data set for data.task=masks")
        if data.input == "scene":
            check_scene(data)
        self._check_model_of_signals()
        check_pose_models(self.model, data, has_tta=self.tta.views > 1)
        if train.accumulate > train.batch_size:
            raise ValueError("train.accumulate cannot be larger than train.batch_size")
        return self

    def _check_model_of_signals(self) -> None:
        """Refuse signals for a model of images, and the reverse. A plug-in may take either."""
        model, are_signals = self.model, self.data.input == "signals"
        is_linear = isinstance(model, linear.LinearConfig) and not model.backbone
        takes_either = is_linear or MODELS[model.name].plugin is not None
        if isinstance(model, SignalNetConfig) != are_signals and not takes_either:
            raise ValueError(
                "data.input=signals and model.name=signals go together: use the preset `signals`"
            )

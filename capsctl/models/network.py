"""A whole model: standardisation, an architecture, and perhaps a last layer and a decoder.

B images, J classes, E dimensions, K objects in an image.
"""

import torch
from torch import Tensor, nn

from capsctl.config import Config
from capsctl.config.models import CapsuleModelConfig
from capsctl.config.registry import MODELS
from capsctl.data.augment import tta_copies
from capsctl.data.kinds import kind_of
from capsctl.data.spec import DataSpec, check_shift
from capsctl.errors import UserError
from capsctl.models.backbones import StagedBackbone
from capsctl.models.base import Output
from capsctl.models.building import build_encoder
from capsctl.nn import ClassIndependentDecoder, DeconvDecoder, DenseDecoder
from capsctl.nn.decoders import JoinedDecoder, resize_to
from capsctl.nn.refitted import RefittedDecoder
from capsctl.ops.kernels import is_exporting
from capsctl.tasks import Task, require_classes, task_for

_REFITTED_SIDE = 64


class Network(nn.Module):
    """Maps inputs [B,C,H,W] to an `Output`. A config and a `DataSpec` fix it.

    Pixels lie in [0, 1], and measurements are in their own units.
    """

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        check_shift("tta.shift", config.tta.shift, spec.size)
        self.config, self.spec = config, spec
        task = self.task
        self.standardize = _standardizer(config, spec)
        self.drawing_scale = kind_of(spec).drawing_scale()
        # An encoder makes a capsule for each of its spec's classes.
        self.encoder = build_encoder(
            config.model, spec.model_copy(update={"classes": task.capsule_names})
        )
        if self.staged_backbone is not None and config.data.standardize != "image":
            self.standardize = self.staged_backbone.standardizer()
        self.head = task.new_head(self.encoder.class_dim)
        self.readout = task.new_readout(config)  # fitted after training
        self._capsule_count = len(task.capsule_names)
        self._is_plugin = MODELS[config.model.name].plugin is not None
        self.refitted: RefittedDecoder | None = None  # added after training; it then draws
        self.decoder: nn.Module | None = None
        if config.has_decoder and isinstance(config.model, CapsuleModelConfig):
            self.decoder = _decoder(config.model, spec, self._capsule_count, self.encoder.class_dim)
        elif config.has_decoder:
            self.decoder = task.new_decoder(config, self.encoder.class_dim)

    @property
    def staged_backbone(self) -> StagedBackbone | None:
        return next((m for m in self.encoder.children() if isinstance(m, StagedBackbone)), None)

    @property
    def task(self) -> Task:
        return task_for(self.spec)

    def forward(self, images: Tensor) -> Output:
        return self.read_out(self.encode(images))

    def encode(self, images: Tensor) -> Output:
        """Run the architecture alone, without the task's last layer."""
        output = self.encoder(self.standardize(images))
        if self._is_plugin:
            self._check_shape(output, self.task.score_shape(images))
        return output

    def _check_shape(self, output: object, expected: list[int]) -> None:
        """Refuse an encoder's output whose scores have another shape, as a plug-in's may."""
        found = list(output.scores.shape) if isinstance(output, Output) else type(output).__name__
        if found != expected:
            raise UserError(
                f"The model '{self.config.model.name}' returned the wrong shape: {found}. It "
                f"should return a capsctl.models.Output with scores {expected}."
            )

    def read_out(self, encoded: Output) -> Output:
        """Pass what `encode` gave through the task's last layer, if it has one."""
        if self.head is not None:
            return self.head(encoded)
        if self.readout is not None:
            return encoded._replace(scores=self.readout(encoded.scores))
        return encoded

    def classify(self, images: Tensor) -> Output:
        """Run the network with test-time augmentation. The capsules are the plain images'."""
        return self.with_views(self(images), images)

    def with_views(self, output: Output, images: Tensor) -> Output:
        """Add test-time augmentation to the `output` that the plain images gave."""
        if self.config.tta.views == 1:
            return output
        return Output(self.mean_over_views(output.scores, images), output.capsules)

    def mean_over_views(self, scores: Tensor, images: Tensor) -> Tensor:
        """Average the plain images' `scores` with those of the other views that `tta` asks for."""
        views = tta_copies(images, self.config.tta, self.spec.fill)
        if not views:
            return scores
        if is_exporting():  # one copy of the network in the graph for all of them
            others = self(torch.cat(views)).scores.unflatten(0, (len(views), -1)).unbind()
        else:
            others = tuple(self(view).scores for view in views)
        return torch.stack([scores, *others]).mean(0)

    def decode(self, capsules: Tensor | None, classes: Tensor, as_trained: bool = False) -> Tensor:
        """Draw each of `classes` [B,K] from its own capsule alone, as images [B,K,C,H,W]."""
        numbers = torch.arange(len(self.spec.classes), device=classes.device)
        return self.draw(capsules, classes[..., None] == numbers, as_trained)

    def draw(self, capsules: Tensor | None, mask: Tensor, as_trained: bool = False) -> Tensor:
        """Draw K pictures [B,K,C,H,W], each from the capsules that `mask` [B,K,J] lets through.

        `as_trained` prefers the decoder of training to a refitted one.
        """
        decoder = (
            self.decoder if as_trained and self.decoder is not None else self.require_decoder()
        )
        assert capsules is not None  # a model with a decoder has capsules
        if decoder is self.refitted:
            each = capsules[:, None].expand(-1, mask.shape[1], -1, -1)
            drawn = decoder(each.flatten(0, 1), mask.flatten(0, 1))
        else:
            drawn = decoder((capsules[:, None] * mask[..., None]).flatten(2).flatten(0, 1))
        return resize_to(drawn, self.spec.size).unflatten(0, mask.shape[:2])

    def reconstruct(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Give the predicted classes [B,K] and their pictures [B,K,C,H,W]. It sees no label."""
        require_classes(self.task, "Network.reconstruct draws the predicted classes")
        output = self(images)
        predicted = output.scores.topk(self.spec.objects).indices
        return predicted, self.decode(output.capsules, predicted)

    @property
    def can_draw(self) -> bool:
        return self.refitted is not None or self.decoder is not None

    def require_decoder(self) -> nn.Module:
        """Give the decoder that draws, or say why there is none."""
        if self.refitted is not None:
            return self.refitted
        if self.decoder is not None:
            return self.decoder
        if self.config.has_capsules:
            reason = (
                "it was trained with loss.reconstruction_weight=0. "
                "Train with 0.0005, or add one with `capsctl refit-decoder RUN`"
            )
        else:
            reason = "it has no capsules to decode. Use a run of a capsule model"
        raise UserError(f"This model has no decoder: {reason}.")

    def new_refitted(self) -> RefittedDecoder:
        """Make a decoder to be refitted. It is untrained, and not yet part of this network."""
        model, spec = self.config.model, self.spec
        if not (self.config.has_capsules and isinstance(model, CapsuleModelConfig)):
            raise UserError("This model has no capsules of classes to decode. Use one that has.")
        shape = _drawn_shape(spec, model.decoder_resolution or _REFITTED_SIDE)
        return RefittedDecoder(
            self._capsule_count, self.encoder.class_dim, shape, kind_of(spec).drawn_mean()
        )

    def trained_weights(self) -> dict[str, Tensor]:
        """Give the weights, without what is fitted after training."""
        later = ("refitted.", "readout.")
        return {n: w for n, w in self.state_dict().items() if not n.startswith(later)}


def _standardizer(config: Config, spec: DataSpec) -> nn.Module:
    """Build the layer that `data.standardize` asks for."""
    if config.data.standardize == "dataset":
        return kind_of(spec).dataset_standardizer()
    if config.data.standardize == "image":
        return kind_of(spec).image_standardizer()
    return nn.Identity()


def _drawn_shape(spec: DataSpec, longest_side: int | None) -> tuple[int, int, int]:
    """Give the shape [C,H,W] that the decoder draws, shrunk to at most `longest_side`."""
    zoom = min(1.0, (longest_side or max(spec.size)) / max(spec.size))
    height, width = (max(1, round(side * zoom)) for side in spec.size)
    return spec.channels, height, width


def _decoder(
    config: CapsuleModelConfig, spec: DataSpec, capsules: int, class_dim: int
) -> nn.Module:
    """Build the decoder that the config names, for this many capsules of `class_dim` values."""
    features, shape = capsules * class_dim, _drawn_shape(spec, config.decoder_resolution)
    if config.decoder == "deconv":
        return DeconvDecoder(features, shape)
    if config.decoder == "class-independent":
        return ClassIndependentDecoder(class_dim, shape)
    if config.decoder in ("joined", "joined-grey"):
        grey = config.decoder == "joined-grey"
        return JoinedDecoder(features, shape, config.decoder_widths, grey)
    if not config.decoder_norm:
        return DenseDecoder(features, shape, config.decoder_widths)
    widths, brightness = config.decoder_widths, kind_of(spec).drawn_mean()
    return DenseDecoder(features, shape, widths, norm=True, brightness=brightness)

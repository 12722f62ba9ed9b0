"""What every task provides.

n samples; J capsules that the encoder ends in, of E dimensions; K objects in a sample.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from capsctl.config import Config
from capsctl.config.data import DataConfig
from capsctl.data.in_memory import InMemory
from capsctl.data.kinds import kind_of
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch, Dataset, Split
from capsctl.metrics import Metric
from capsctl.nn import reconstruction_loss
from capsctl.nn.readout import LinearProbe, Readout
from capsctl.tasks.evaluator import Evaluator, Groups, Scored, Validator

if TYPE_CHECKING:
    from capsctl.models import Network, Output
    from capsctl.models.ensemble import Model


@dataclass(frozen=True)
class Prediction:
    """What a model says of one image."""

    label: str
    score: float  # the class capsule's length: from 0 to 1, but not a probability
    index: int  # of the label in `Classifier.classes`
    labels: list[str] = field(default_factory=list, hash=False)  # all that a multi-label one finds
    probability: float = field(default=math.nan, compare=False)  # of `label`
    # A regression's answer, in its own units: a list for several targets; and each by its name.
    value: float | list[float] | None = field(default=None, hash=False)
    values: dict[str, float] = field(default_factory=dict, hash=False)


class Task(ABC):
    """Owns the question that is asked of a network, so that no command need know it."""

    name: ClassVar[str]  # what results call it; it also chooses the view that shows them
    headline: Metric  # the one figure that reports compare
    loss_in_words: ClassVar[str] = ""  # a sentence for the Methods of a study
    validated_loss: ClassVar[str] = "loss"  # the loss that validation logs, and breaks ties by
    needs_targets: ClassVar[bool] = True  # if not, it can be evaluated on unlabelled samples
    why_no_ensemble: ClassVar[str | None] = None  # if several runs' scores cannot be averaged
    outputs_with_units: ClassVar[tuple[str, ...]] = ()  # which may be of any size
    note_on_disturbances: ClassVar[str | None] = None  # if moving a sample may change its target

    def __init__(self, spec: DataSpec) -> None:
        self.spec = spec

    # Building the network.

    @property
    def capsule_names(self) -> tuple[str, ...]:
        """Name what each of the J capsules stands for."""
        return self.spec.classes

    def fitted_to(self, train: Split) -> DataSpec:
        """Give the spec for a new run, with whatever this task measures on the training split."""
        return self.spec

    def new_head(self, capsule_dim: int) -> nn.Module | None:
        """Make the trained layer that follows the encoder, if this task has one."""
        return None

    def new_readout(self, config: Config) -> Readout | LinearProbe | None:
        """Make the layer that `finish` fits after training, if this task has one."""
        return None

    def new_decoder(self, config: Config, capsule_dim: int) -> nn.Module | None:
        """Make the decoder, for a task whose capsules are not one for each whole sample."""
        return None

    def score_shape(self, inputs: Tensor) -> list[int]:
        """Give the shape that an encoder's scores must have for these inputs."""
        return [inputs.shape[0], len(self.capsule_names)]

    def example_batch(self, count: int, device: torch.device | str) -> Batch:
        """Make a batch of the right shapes, for sizing a network before there is any data."""
        inputs = kind_of(self.spec).example(count, device)
        parts = torch.stack([inputs] * self.spec.objects, dim=1)
        return Batch(inputs, self.example_targets(count, device), parts)

    def example_targets(self, count: int, device: torch.device | str) -> Tensor:
        """Make blank targets in the form of `Batch.targets`."""
        return torch.zeros(count, self.spec.objects, dtype=torch.long, device=device)

    # Training.

    @abstractmethod
    def measures(self, network: Network) -> tuple[str, ...]:
        """Name what `losses` gives, in its order."""

    @abstractmethod
    def losses(
        self, network: Network, batch: Batch, progress: Tensor, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Give each sample's "loss" [n] first, and then the other figures that training logs.

        `progress` runs from 0 to 1, and `weights` are those of `balancing_weights`. This must not
        wait for the device or copy from the host, as it is compiled and held in a CUDA graph.
        """

    def balancing_weights(self, train: Split) -> Tensor | None:
        """Give the weights that even out the training split, for `data.balance=weights`."""
        return None

    def sign_of_trouble(self, recent: Sequence[Mapping[str, float]], train: Split) -> str | None:
        """Say what is wrong if the latest means of `measures` show that nothing is learned."""
        return None

    def routing_effect(self, routed: Tensor, uniform: Tensor) -> dict[str, float]:
        """Measure how far the answers change when routing's couplings are made uniform."""
        return {}

    @abstractmethod
    def validator(self, network: Network) -> Validator:
        """Make what scores the validation split during training."""

    def selecting(self, balanced: bool) -> Metric | None:
        """Give the validation figure that picks the best checkpoint. None keeps the last."""
        return self.headline

    def finish(self, network: Network, train: Split) -> None:
        """Fit the network's readout, once its training has ended."""
        return None

    # Answering.

    @abstractmethod
    def outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        """Give all that the network says of some inputs, for `predict`, Python and ONNX alike."""

    def predictions(self, outputs: Mapping[str, Tensor]) -> list[Prediction]:
        """Turn `outputs` into an answer for each sample. Only models that read files need it."""
        raise NotImplementedError

    def export_metadata(self) -> dict[str, Any]:
        """Give what a program needs to read an exported model's outputs."""
        return {"classes": self.spec.classes}

    def main_capsule(self, scores: Tensor) -> int:
        """Choose the capsule that pictures of one sample are about, from its scores."""
        return 0

    def evidence(self, output: Output, capsule: int) -> Tensor:
        """Give the number [n] whose changes `capsctl explain` maps."""
        return output.scores[:, capsule]

    # Decoding. Unless a task says otherwise, the decoder sees every capsule.

    def decoder_mask(self, targets: Tensor) -> Tensor:
        """Say which capsules draw each of `Batch.parts` in training, as booleans [n,K,J]."""
        shape = (len(targets), 1, len(self.capsule_names))
        return torch.ones(shape, dtype=torch.bool, device=targets.device)

    def uses_capsule(self, split: Split, capsule: int) -> Tensor:
        """Say for each sample [n] whether the decoder draws it from that capsule."""
        return torch.ones_like(split.strata, dtype=torch.bool)

    def mask_around(self, capsule: int) -> Tensor:
        """Say which capsules [J] the decoder sees while that one is perturbed."""
        return torch.ones(len(self.capsule_names), dtype=torch.bool)

    def draw(self, network: Network, output: Output, targets: Tensor | None = None) -> Tensor:
        """Decode the network's answers into pictures [n,K,C,H,W]. `targets` only order them."""
        return network.draw(output.capsules, Task.decoder_mask(self, output.scores))

    def reconstruct(self, network: Network, inputs: Tensor) -> Tensor:
        """Give the network's own picture [n,C,H,W] of each input."""
        network.require_decoder()
        drawn = self.draw(network, network.classify(inputs)).sum(1).clamp(max=1)
        return network.drawing_scale.to_units(drawn)

    def with_reconstruction(
        self, network: Network, output: Output, batch: Batch, loss: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Add the decoder's weighted error to `loss` [n]. Also gives that error, unweighted."""
        config, error = network.config.loss, torch.zeros_like(loss)
        if network.decoder is not None:
            drawn = network.draw(output.capsules, self.decoder_mask(batch.targets))
            parts = network.drawing_scale.to_drawn(batch.parts)
            error = reconstruction_loss(drawn, parts, reduction="none")
        pixels = batch.images[0].numel()
        weight = config.reconstruction_weight * (config.reconstruction_pixels or pixels) / pixels
        return loss + weight * error, error

    # Judging.

    def load_other(self, data: str | InMemory, config: DataConfig, split: str) -> Dataset | None:
        """Load other data to test on, if this task's targets are not labels in a catalog."""
        return None

    @abstractmethod
    def evaluator(self, model: Model, labelled: bool = True) -> Evaluator:
        """Make what gives the figures of `capsctl eval`."""

    def plain_figures(self, scored: Scored) -> dict[str, float]:
        """Give the task's main metrics for any scored samples, quickly and without intervals.

        Like `report` and `outcomes`, it is only for tasks whose evaluator `has_targets`.
        """
        raise NotImplementedError

    def report(self, scored: Scored, groups: Groups) -> dict[str, Any]:
        """Give all the figures of `capsctl eval` that need only the scores, with intervals."""
        raise NotImplementedError

    def outcomes(self, scored: Scored) -> Tensor:
        """Give each sample's part [n] in the headline figure, for comparing two runs.

        These are booleans for right and wrong, or numbers whose mean estimates the figure. Only
        tasks whose evaluator `has_targets` need it.
        """
        raise NotImplementedError

    def cautions(self, report: Mapping[str, Any], train: Split) -> list[str]:
        """Say what the headline of a finished training's test `report` may hide."""
        return []

"""What every task provides. n images, J classes, K objects in an image."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.data.batches import Batch
from capsctl.data.spec import DataSpec
from capsctl.data.split import Split
from capsctl.models import Network, Output
from capsctl.nn import reconstruction_loss
from capsctl.tasks import calibration


class Scored(NamedTuple):
    scores: Tensor  # [n,J]
    labels: Tensor  # in the form of `Batch.targets`, which only the task can read


class Task(ABC):
    validated_loss = "class_loss"  # its name in the log

    def __init__(self, spec: DataSpec) -> None:
        self.spec = spec

    # Learning. None of this may wait for the device.

    def measures(self, network: Network) -> tuple[str, ...]:
        """What a step reports, the loss first. "spread" is the longest less the shortest score."""
        return ("loss", "class_loss", "reconstruction_error", "accuracy", "spread")

    def measure(
        self, network: Network, batch: Batch, progress: Tensor, weights: Tensor | None
    ) -> list[Tensor]:
        """Each of `measures`, [n]. `weights` are the classes'."""
        config, output = network.config.loss, network(batch.images)
        class_loss = self.loss(network, output, batch.targets, progress)
        if weights is not None:
            present = self.present(batch.targets)
            share = (present * weights).sum(1) / present.sum(1)
            class_loss = class_loss * share.nan_to_num(1)  # an image may have no label
        error = torch.zeros_like(class_loss)
        if network.decoder is not None:
            drawn = self.draw_truth(network, output, batch)
            error = reconstruction_loss(drawn, batch.parts, reduction="none")
        pixels = batch.images[0].numel()
        weight = config.reconstruction_weight * (config.reconstruction_pixels or pixels) / pixels
        scores = output.scores.detach()
        correct = self.correct(Scored(scores, batch.targets)).to(error.dtype)
        spread = scores.amax(1) - scores.amin(1)
        return [class_loss + weight * error, class_loss, error, correct, spread]

    def observe(self, network: Network, batch: Batch) -> tuple[Tensor, Tensor]:
        """The scores that `validation` takes, and the loss [n]."""
        output = network(batch.images)
        return output.scores, self.loss(network, output, batch.targets, 1.0)

    @abstractmethod
    def present(self, labels: Tensor) -> Tensor:
        """[n,J]: 1 for each true class, else 0."""

    def loss(
        self, network: Network, output: Output, labels: Tensor, progress: Tensor | float
    ) -> Tensor:
        """[n]. Capsules bring their own loss, and a plain head takes cross-entropy."""
        present = self.present(labels)
        if output.logits is None:
            return network.encoder.loss(output.scores, present, progress)
        return F.binary_cross_entropy_with_logits(output.logits, present, reduction="none").sum(1)

    @abstractmethod
    def shown(self, labels: Tensor) -> Tensor:
        """[n,K,J]: whether each class is in each of `Batch.parts`."""

    def draw_truth(self, network: Network, output: Output, batch: Batch) -> Tensor:
        """What the decoder makes of the true classes, to be compared with `batch.parts`."""
        return network.draw(output.capsules, self.shown(batch.targets))

    @abstractmethod
    def class_weights(self, split: Split) -> Tensor:
        """[J], for `data.balance=weights`."""

    @abstractmethod
    def chance(self, split: Split) -> float:
        """The accuracy of a model that has learned nothing."""

    # Deciding.

    @abstractmethod
    def decide(self, scores: Tensor) -> Tensor:
        """[n,J]: whether each class is among an image's answers."""

    def probabilities(self, scores: Tensor) -> Tensor:
        """[n,J]. They are calibrated only if the run had validation data."""
        return calibration.probabilities(scores, self.spec.calibration, self.spec.has_one_label)

    def correct(self, scored: Scored) -> Tensor:
        """[n]: whether all of an image's answers are right."""
        return (self.decide(scored.scores) == self.present(scored.labels).bool()).all(1)

    @abstractmethod
    def answers(self, scores: Tensor, labels: Tensor | None = None) -> list[list[int]]:
        """Each image's classes, the best first, or in the order of the `labels` that they meet."""

    @abstractmethod
    def truths(self, labels: Tensor) -> list[list[int]]: ...

    @abstractmethod
    def draw(self, network: Network, output: Output, labels: Tensor | None = None) -> Tensor:
        """[n,K,C,H,W]: the pictures of the answers. `labels` only order them."""

    # Judging.

    def headline(self, scored: Scored) -> dict[str, Any]:
        """The accuracy, with its counts and Wilson's interval."""
        correct, total = int(self.correct(scored).sum()), len(scored.scores)
        return {
            "accuracy": correct / total,
            "correct": correct,
            "total": total,
            "interval_95": wilson(correct, total),
        }

    @abstractmethod
    def report(self, scored: Scored) -> dict[str, Any]:
        """The figures of `capsctl eval`."""

    def tuned(self, scored: Scored) -> DataSpec:
        """The spec with whatever this task chooses on validation data."""
        numbers = calibration.fit(
            scored.scores, self.present(scored.labels), self.spec.has_one_label
        )
        return self.spec.untuned().model_copy(update={"calibration": numbers})

    @abstractmethod
    def validation(self, scored: Scored) -> dict[str, float]:
        """`accuracy`, and at least the figure that `selecting` names."""

    @abstractmethod
    def selecting(self, balanced: bool) -> str | None:
        """The figure whose highest value marks the best checkpoint. None keeps the last."""

    def worst_mistakes(self, scored: Scored, count: int) -> Tensor:
        """The wrong images in which a wrong class leads a true one by the most."""
        present = self.present(scored.labels).bool()
        lead = scored.scores.where(~present, 0).amax(1) - scored.scores.where(present, 1).amin(1)
        wrong = (~self.correct(scored)).nonzero()[:, 0]
        return wrong[lead[wrong].argsort(descending=True)[:count]]

    def areas_under_roc(self, scored: Scored) -> list[float | None]:
        """Each class against the rest, ranked by its own score. None if it lacks either side."""
        from sklearn.metrics import roc_auc_score

        columns = zip(self.present(scored.labels).T.numpy(), scored.scores.T.numpy(), strict=True)
        return [float(roc_auc_score(y, x)) if 0 < y.mean() < 1 else None for y, x in columns]


def wilson(correct: int, total: int) -> list[float]:
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(correct, total).proportion_ci(0.95, method="wilson")]


def mean_of_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None

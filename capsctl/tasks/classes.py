"""What the tasks that answer with classes share. n images, J classes, K objects in an image."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch, Split
from capsctl.errors import some_of
from capsctl.metrics import ACCURACY
from capsctl.nn.losses import margin_loss
from capsctl.tasks import calibration
from capsctl.tasks.base import Prediction, Task
from capsctl.tasks.class_evaluators import ClassEvaluator, ClassValidator
from capsctl.tasks.diagnostic import add_diagnostics
from capsctl.tasks.evaluator import Evaluator, Groups, Scored, Validator
from capsctl.tasks.intervals import Estimate, group_numbers, wilson

if TYPE_CHECKING:
    from capsctl.models import Network, Output
    from capsctl.models.ensemble import Model

_COLLAPSED_SPREAD = 0.01  # between an image's highest and lowest score
_PAPERS_MARGINS = (0.9, 0.1, 0.5)
# Lengths lie between 0 and 1, which is too little for a softmax ever to be sure. For cross-entropy
# they are stretched to logits from -5 to 5.
_LOGIT_RANGE = 10


class ClassTask(Task):
    """A task with a capsule for each class, whose length is that class's score."""

    name = "classes"
    headline = ACCURACY
    loss_in_words = (
        "Capsule lengths learned by the margin loss, and plain outputs by cross-entropy, "
        "which makes a linear model a logistic regression."
    )
    validated_loss = "class_loss"

    # Reading the targets.

    @abstractmethod
    def multi_hot(self, targets: Tensor) -> Tensor:
        """Give floats [n,J]: 1 for each true class, and 0 for the others."""

    def known(self, targets: Tensor) -> Tensor:
        """Give booleans [n,J]: false where the data does not say whether a class is present."""
        return torch.ones_like(self.multi_hot(targets), dtype=torch.bool)

    @abstractmethod
    def truths(self, targets: Tensor) -> list[list[int]]:
        """List each image's true classes."""

    # Training.

    def measures(self, network: Network) -> tuple[str, ...]:
        return ("loss", "class_loss", "reconstruction_error", "accuracy", "spread")

    def losses(
        self, network: Network, batch: Batch, progress: Tensor, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Give the class loss with the decoder's, the accuracy, and how far the scores spread."""
        output = network(batch.images)
        class_loss = self.class_loss(network, output, batch.targets, progress)
        if weights is not None:
            present = self.multi_hot(batch.targets)
            mean_weight = (present * weights).sum(1) / present.sum(1)
            class_loss = class_loss * mean_weight.nan_to_num(1)  # an image may have no label
        loss, error = self.with_reconstruction(network, output, batch, class_loss)
        scores = output.scores.detach()
        return {
            "loss": loss,
            "class_loss": class_loss,
            "reconstruction_error": error,
            "accuracy": self.correct(Scored(scores, batch.targets)).to(error.dtype),
            "spread": scores.amax(1) - scores.amin(1),
        }

    def class_loss(
        self, network: Network, output: Output, targets: Tensor, progress: Tensor | float
    ) -> Tensor:
        """Give each image's loss [n], summed over the model's heads. Most models have one."""
        heads = network.encoder.outputs_of_heads(output)
        losses = [self.head_loss(network, head, targets, progress) for head in heads]
        return torch.stack(losses).sum(0)

    def head_loss(
        self, network: Network, output: Output, targets: Tensor, progress: Tensor | float
    ) -> Tensor:
        """Give one head's loss [n]: the one that the config asks for, or else the model's own."""
        config, present = network.config.loss, self.multi_hot(targets)
        scores, _, logits = output
        if config.function == "margin" or config.margins is not None:
            upper, lower, absent_weight = config.margins or _PAPERS_MARGINS
            # A sigmoid, and no softmax, as one capsule's length does not depend on the others'.
            lengths = scores if logits is None else logits.sigmoid()
            return margin_loss(
                lengths,
                present,
                reduction="none",
                upper=upper,
                margin=lower,
                absent_weight=absent_weight,
            )
        if logits is not None:
            return self.cross_entropy(logits, targets)
        if config.function == "cross-entropy":
            return self.cross_entropy(_LOGIT_RANGE * (scores - 0.5), targets)
        return network.encoder.loss(scores, present, progress)

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Give each image's cross-entropy [n], with a sigmoid for each of its logits [n,J]."""
        present = self.multi_hot(targets)
        return F.binary_cross_entropy_with_logits(logits, present, reduction="none").sum(1)

    def chance(self, train: Split) -> float:
        """Give the accuracy of a model that always answers with the commonest labels."""
        return int(train.targets.bincount().max()) / len(train)

    def sign_of_trouble(self, recent: Sequence[Mapping[str, float]], train: Split) -> str | None:
        """Notice scores that are all alike, and an accuracy within noise of chance."""
        if recent[-1]["spread"] < _COLLAPSED_SPREAD and len(self.spec.classes) > 1:
            return "the class capsules have collapsed: every class gets the same score"
        images = sum(window["images"] for window in recent)
        accuracy = sum(window["accuracy"] * window["images"] for window in recent) / images
        chance = self.chance(train)
        noise = math.sqrt(chance * (1 - chance) / images)
        if accuracy < min(chance + 2 * noise, (1 + chance) / 2):
            return f"training accuracy is {accuracy:.1%}, no better than chance"
        return None

    def routing_effect(self, routed: Tensor, uniform: Tensor) -> dict[str, float]:
        changed = (self.decide(routed) != self.decide(uniform)).any(1)
        return {"changed_predictions": float(changed.float().mean())}

    def validator(self, network: Network) -> Validator:
        return ClassValidator(self, network)

    def tuned(self, scored: Scored) -> DataSpec:
        """Give the spec with the calibration, and any thresholds, that suit these scores."""
        present, known = self.multi_hot(scored.targets), self.known(scored.targets)
        numbers = calibration.fit(scored.scores, present, self.spec.has_one_label, known)
        return self.spec.untuned().model_copy(update={"calibration": numbers})

    @abstractmethod
    def plain_figures(self, scored: Scored) -> dict[str, float]:
        """Give the accuracy, and at least the figure that `selecting` names."""

    # Answering.

    @abstractmethod
    def decide(self, scores: Tensor) -> Tensor:
        """Give booleans [n,J]: whether each class is among an image's answers."""

    @abstractmethod
    def answers(self, scores: Tensor, targets: Tensor | None = None) -> list[list[int]]:
        """List each image's predicted classes: the best first, or else in the targets' order."""

    def probabilities(self, scores: Tensor) -> Tensor:
        """Turn scores into probabilities [n,J], calibrated if the run had validation data."""
        return calibration.probabilities(scores, self.spec.calibration, self.spec.has_one_label)

    def outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        return self.named_outputs(network.classify(inputs))

    def named_outputs(self, output: Output) -> dict[str, Tensor]:
        """Give the scores, any capsules, and the probabilities, in the order that ONNX has."""
        named = {"scores": output.scores}
        if output.capsules is not None:
            named["capsules"] = output.capsules
        return named | {"probabilities": self.probabilities(output.scores)}

    def predictions(self, outputs: Mapping[str, Tensor]) -> list[Prediction]:
        """Give each image's best class, with its score and its probability."""
        scores, indices = (column.tolist() for column in outputs["scores"].max(1))
        probabilities = outputs["probabilities"].amax(1).tolist()
        rows = zip(scores, indices, self.label_sets(outputs["scores"]), probabilities, strict=True)
        return [
            Prediction(self.spec.classes[index], score, index, labels, probability)
            for score, index, labels, probability in rows
        ]

    def label_sets(self, scores: Tensor) -> list[list[str]]:
        """Name the labels that a multi-label model finds in each image. Others find none."""
        return [[] for _ in scores]

    def export_metadata(self) -> dict[str, Any]:
        facts = super().export_metadata() | {"calibrated": self.spec.calibration is not None}
        if self.spec.operating_point is not None:
            facts["threshold"] = self.spec.operating_point
        return facts

    def main_capsule(self, scores: Tensor) -> int:
        return int(scores.argmax())

    def evidence(self, output: Output, capsule: int) -> Tensor:
        """Give the class's log odds.

        A softmax is read from its logits, as its scores round to 1 long before those stop rising.
        """
        logits = output.scores.logit(1e-6) if output.logits is None else output.logits
        if not self.spec.has_one_label:
            return logits[:, capsule]
        others = torch.cat([logits[:, :capsule], logits[:, capsule + 1 :]], 1)
        return logits[:, capsule] - others.logsumexp(1)

    def uses_capsule(self, split: Split, capsule: int) -> Tensor:
        return split.scene.has_class(split.targets, capsule)

    def mask_around(self, capsule: int) -> Tensor:
        return torch.arange(len(self.spec.classes)) == capsule

    # Judging.

    def evaluator(self, model: Model, labelled: bool = True) -> Evaluator:
        return ClassEvaluator(self, model)

    def correct(self, scored: Scored) -> Tensor:
        """Give booleans [n]: whether all of an image's answers are right."""
        agrees = self.decide(scored.scores) == self.multi_hot(scored.targets).bool()
        return (agrees | ~self.known(scored.targets)).all(1)

    def outcomes(self, scored: Scored) -> Tensor:
        return self.correct(scored)

    def accuracy_figures(self, scored: Scored, groups: Groups = ()) -> dict[str, Any]:
        """Give the accuracy, with its counts and an interval that allows for any `groups`."""
        is_right = self.correct(scored)
        correct, total = int(is_right.sum()), len(is_right)
        figures: dict[str, Any] = {
            "accuracy": correct / total,
            "correct": correct,
            "total": total,
            "interval_95": wilson(correct / total, total),
        }
        if any(groups) and (share := Estimate.of_share(is_right, torch.ones_like(is_right))):
            numbers = group_numbers(groups)
            figures["interval_95"] = wilson(share.value, share.effective_size(numbers))
            figures["groups"] = int(numbers.max()) + 1
        return figures

    @abstractmethod
    def figures(self, scored: Scored) -> dict[str, Any]:
        """Give the figures of `capsctl eval`, with a row for each class under "per_class"."""

    def report(self, scored: Scored, groups: Groups) -> dict[str, Any]:
        """Give `figures`, with their intervals and the figures of a diagnostic test."""
        report = self.figures(scored) | self.accuracy_figures(scored, groups)
        add_diagnostics(report, self, scored, groups)
        return report

    def cautions(self, report: Mapping[str, Any], train: Split) -> list[str]:
        """Name the classes that the test images have, and that the model never answers with."""
        never = [
            row["class"]
            for row in report["per_class"]
            if row["sensitivity"] == 0 and row["specificity"] in (1, None)
        ]
        if not never:
            return []
        return [
            f"Never predicted, though among the test images: {some_of(never, 8)}. "
            "Such a class may need more examples, or a longer training."
        ]

    def worst_mistakes(self, scored: Scored, count: int) -> Tensor:
        """Find the images in which a wrong class leads a true one by the most."""
        present = self.multi_hot(scored.targets).bool()
        absent = ~present & self.known(scored.targets)
        lead = scored.scores.where(absent, 0).amax(1) - scored.scores.where(present, 1).amin(1)
        wrong = (~self.correct(scored)).nonzero()[:, 0]
        return wrong[lead[wrong].argsort(descending=True)[:count]]

    def columns(self, scored: Scored) -> list[tuple[np.ndarray, np.ndarray]]:
        """Give each class's truth and score, in the images for which that truth is known."""
        present, known = self.multi_hot(scored.targets).T.numpy(), self.known(scored.targets).T
        each = zip(present, scored.scores.T.numpy(), known.numpy(), strict=True)
        return [(truth[kept], scores[kept]) for truth, scores, kept in each]

    def areas_under_roc(self, scored: Scored) -> list[float | None]:
        """Give each class's AUC against the rest, or None where all images are on one side."""
        from sklearn.metrics import roc_auc_score

        return [
            float(roc_auc_score(truth, scores)) if 0 < truth.sum() < len(truth) else None
            for truth, scores in self.columns(scored)
        ]


def mean_of_known(values: list[float | None]) -> float | None:
    """Average the values that are not None."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None

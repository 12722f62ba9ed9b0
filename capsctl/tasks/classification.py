"""Tasks with K objects in every image. Targets are class numbers [n,K]."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.data.batches import class_weights
from capsctl.data.spec import DataSpec
from capsctl.data.split import Split
from capsctl.metrics import ACCURACY, BALANCED_ACCURACY, Metric
from capsctl.nn.losses import multi_hot
from capsctl.tasks.classes import ClassTask, mean_of_known
from capsctl.tasks.evaluator import Groups, Scored
from capsctl.tasks.thresholds import best_threshold, can_choose, youden

if TYPE_CHECKING:
    from capsctl.models import Network, Output

_VERY_UNEVEN = 4  # the commonest class has this many times the images of the rarest...
_FEWEST_TO_TELL = 10  # ...and at least so many


class _TopK(ClassTask):
    """Answers with the K classes that have the highest scores."""

    def multi_hot(self, targets: Tensor) -> Tensor:
        return multi_hot(targets, len(self.spec.classes))

    def truths(self, targets: Tensor) -> list[list[int]]:
        return targets.tolist()

    def decoder_mask(self, targets: Tensor) -> Tensor:
        return targets[..., None] == torch.arange(len(self.spec.classes), device=targets.device)

    def balancing_weights(self, train: Split) -> Tensor:
        return class_weights(train.targets, len(self.spec.classes))

    def best(self, scores: Tensor, targets: Tensor | None = None) -> Tensor:
        """Give the best classes [n,K]. Of a pair, a right answer is put beside its own target."""
        if targets is None:
            return scores.topk(self.spec.objects).indices
        top = scores.topk(targets.shape[1]).indices  # a model of pairs may learn from single digits
        swapped = top.flip(1)
        swap_matches = (swapped == targets).any(1, keepdim=True)
        return torch.where(swap_matches, swapped, top)

    def decide(self, scores: Tensor) -> Tensor:
        return self.multi_hot(self.best(scores)).bool()

    def correct(self, scored: Scored) -> Tensor:
        return (self.multi_hot(self.best(*scored)) == self.multi_hot(scored.targets)).all(1)

    def answers(self, scores: Tensor, targets: Tensor | None = None) -> list[list[int]]:
        return self.best(scores, targets).tolist()

    def draw(self, network: Network, output: Output, targets: Tensor | None = None) -> Tensor:
        return network.decode(output.capsules, self.best(output.scores, targets))

    def plain_figures(self, scored: Scored) -> dict[str, float]:
        correct, labels = self.correct(scored).double(), scored.targets[:, 0]
        by_class = labels.bincount(correct) / labels.bincount()  # NaN for a class that is absent
        return {"accuracy": float(correct.mean()), "balanced_accuracy": float(by_class.nanmean())}

    def selecting(self, balanced: bool) -> Metric | None:
        return BALANCED_ACCURACY if balanced else ACCURACY

    def figures(self, scored: Scored) -> dict[str, Any]:
        """Give the accuracy, the means over the classes present, and the confusion matrix.

        The matrix has a row for each true class.
        """
        from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

        true, predicted = scored.targets.flatten().numpy(), self.best(*scored).flatten().numpy()
        numbers = np.arange(len(self.spec.classes))
        confusion = confusion_matrix(true, predicted, labels=numbers)
        precision, recall, f1, totals = precision_recall_fscore_support(
            true, predicted, labels=numbers, zero_division=0
        )
        present = totals > 0
        per_class = [
            {
                "class": name,
                "accuracy": float(recall[j]) if present[j] else None,
                "correct": int(confusion[j, j]),
                "total": int(totals[j]),
                "precision": float(precision[j]),
                "f1": float(f1[j]),
            }
            for j, name in enumerate(self.spec.classes)
        ]
        return self.accuracy_figures(scored) | {
            "balanced_accuracy": float(recall[present].mean()),
            "macro_f1": float(f1[present].mean()),
            "auc": mean_of_known(self.areas_under_roc(scored)),
            "classes": list(self.spec.classes),
            "per_class": per_class,
            "confusion": confusion.tolist(),
        }


class OneClass(_TopK):
    """Ordinary classification: each image belongs to one class."""

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets[:, 0], reduction="none")

    def tuned(self, scored: Scored) -> DataSpec:
        """Calibrate, and for two classes, choose the best sensitivity plus specificity."""
        spec = super().tuned(scored)
        if len(spec.classes) > 2 or not can_choose(scored.targets[:, 0]):
            return spec
        second = OneClass(spec).probabilities(scored.scores)[:, 1]
        point = best_threshold(second, self.multi_hot(scored.targets)[:, 1], youden)
        return spec.model_copy(update={"operating_point": point})

    def cautions(self, report: Mapping[str, Any], train: Split) -> list[str]:
        """Add the balanced accuracy if the classes are very uneven, as accuracy then flatters."""
        cautions = super().cautions(report, train)
        for split, counts in (
            ("test", [row["total"] for row in report["per_class"]]),
            ("training", train.targets.bincount().tolist()),
        ):
            most, fewest = max(counts), min(count for count in counts if count > 0)
            if most >= max(_FEWEST_TO_TELL, _VERY_UNEVEN * fewest):
                commonest, rarest = (self.spec.classes[counts.index(n)] for n in (most, fewest))
                uneven = (
                    f"The classes are very uneven: '{commonest}' has {most:,} {split} images, and "
                    f"'{rarest}' has {fewest:,}. The balanced accuracy, in which every class "
                    f"counts alike, is {report['balanced_accuracy']:.2%}."
                )
                return [uneven, *cautions]
        return cautions


class SeveralObjects(_TopK):
    """Overlapping objects, as in MultiMNIST. An image counts as right only if all of them are."""

    def chance(self, train: Split) -> float:
        return 1 / math.comb(len(self.spec.classes), self.spec.objects)

    def accuracy_figures(self, scored: Scored, groups: Groups = ()) -> dict[str, Any]:
        """Add the accuracy with half credit, which counts the objects one by one."""
        found = self.multi_hot(self.best(*scored)).gather(1, scored.targets)
        half_credit = int(found.sum()) / found.numel()
        return super().accuracy_figures(scored, groups) | {"half_credit_accuracy": half_credit}

"""Tasks with a fixed number of objects. Labels are [n,K], and the K best scores answer them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.data.batches import class_weights
from capsctl.data.spec import DataSpec
from capsctl.data.split import Split
from capsctl.models import Network, Output
from capsctl.nn.losses import multi_hot
from capsctl.tasks.base import Scored, Task, mean_of_known
from capsctl.tasks.thresholds import best_threshold, can_choose, youden


class _TopK(Task):
    def present(self, labels: Tensor) -> Tensor:
        return multi_hot(labels, len(self.spec.classes))

    def shown(self, labels: Tensor) -> Tensor:
        return labels[..., None] == torch.arange(len(self.spec.classes), device=labels.device)

    def class_weights(self, split: Split) -> Tensor:
        return class_weights(split.labels, len(self.spec.classes))

    def _best(self, scores: Tensor, labels: Tensor | None = None) -> Tensor:
        """[n,K]. Of a pair, a right answer is put beside its own label."""
        if labels is None:
            return scores.topk(self.spec.objects).indices
        top = scores.topk(labels.shape[1]).indices  # a model of pairs may learn from single objects
        return torch.where((top.flip(1) == labels).any(1, keepdim=True), top.flip(1), top)

    def decide(self, scores: Tensor) -> Tensor:
        return self.present(self._best(scores)).bool()

    def correct(self, scored: Scored) -> Tensor:
        return (self.present(self._best(*scored)) == self.present(scored.labels)).all(1)

    def answers(self, scores: Tensor, labels: Tensor | None = None) -> list[list[int]]:
        return self._best(scores, labels).tolist()

    def truths(self, labels: Tensor) -> list[list[int]]:
        return labels.tolist()

    def draw(self, network: Network, output: Output, labels: Tensor | None = None) -> Tensor:
        return network.decode(output.capsules, self._best(output.scores, labels))

    def validation(self, scored: Scored) -> dict[str, float]:
        correct, first = self.correct(scored).double(), scored.labels[:, 0]
        by_class = first.bincount(correct) / first.bincount()
        return {"accuracy": float(correct.mean()), "balanced_accuracy": float(by_class.nanmean())}

    def selecting(self, balanced: bool) -> str | None:
        return "balanced_accuracy" if balanced else "accuracy"

    def report(self, scored: Scored) -> dict[str, Any]:
        """The confusion matrix has a row for each true class. Means are of the classes present."""
        from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

        true, predicted = scored.labels.flatten().numpy(), self._best(*scored).flatten().numpy()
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
        return self.headline(scored) | {
            "balanced_accuracy": float(recall[present].mean()),
            "macro_f1": float(f1[present].mean()),
            "auc": mean_of_known(self.areas_under_roc(scored)),
            "classes": list(self.spec.classes),
            "per_class": per_class,
            "confusion": confusion.tolist(),
        }


class OneClass(_TopK):
    def loss(
        self, network: Network, output: Output, labels: Tensor, progress: Tensor | float
    ) -> Tensor:
        if output.logits is None:
            return super().loss(network, output, labels, progress)
        return F.cross_entropy(output.logits, labels[:, 0], reduction="none")

    def chance(self, split: Split) -> float:
        return int(split.labels.bincount().max()) / len(split)

    def tuned(self, scored: Scored) -> DataSpec:
        spec = super().tuned(scored)
        if len(spec.classes) > 2 or not can_choose(scored.labels[:, 0]):
            return spec
        second = OneClass(spec).probabilities(scored.scores)[:, 1]
        point = best_threshold(second, self.present(scored.labels)[:, 1], youden)
        return spec.model_copy(update={"operating_point": point})


class SeveralObjects(_TopK):
    """All of an image's objects must be right; half credit counts them one by one."""

    def chance(self, split: Split) -> float:
        return 1 / math.comb(len(self.spec.classes), self.spec.objects)

    def headline(self, scored: Scored) -> dict[str, Any]:
        found = self.present(self._best(*scored)).gather(1, scored.labels)
        return super().headline(scored) | {"half_credit_accuracy": int(found.sum()) / found.numel()}

"""Any number of labels in an image, each with a threshold of its own.

Targets are [n,J]: 1 for a label that is present, 0 for one that is absent, and -1 where the data
does not say. Such a cell counts in no loss and no figure.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsctl.data.spec import DataSpec
from capsctl.data.split import LabelSets, Split
from capsctl.metrics import MEAN_AVERAGE_PRECISION, Metric
from capsctl.tasks import thresholds
from capsctl.tasks.classes import ClassTask, mean_of_known
from capsctl.tasks.evaluator import Scored
from capsctl.tasks.thresholds import DEFAULT_THRESHOLD

if TYPE_CHECKING:
    from capsctl.models import Network, Output

# What a perfect model says of an absent label. Put in for an unknown one, it adds no loss.
_ABSENT_SCORE, _ABSENT_LOGIT = 1e-3, -30.0


class MultiLabel(ClassTask):
    """Answers with every label whose score reaches its threshold."""

    name = "multi_label"

    def example_targets(self, count: int, device: torch.device | str) -> Tensor:
        return torch.zeros(count, len(self.spec.classes), dtype=torch.long, device=device)

    def multi_hot(self, targets: Tensor) -> Tensor:
        return (targets > 0).float()

    def known(self, targets: Tensor) -> Tensor:
        return targets >= 0

    def truths(self, targets: Tensor) -> list[list[int]]:
        return [(row > 0).nonzero()[:, 0].tolist() for row in targets]

    def decoder_mask(self, targets: Tensor) -> Tensor:
        return targets[:, None] > 0

    def head_loss(
        self, network: Network, output: Output, targets: Tensor, progress: Tensor | float
    ) -> Tensor:
        """Give each image's loss [n], to which its unknown labels add nothing."""
        known = self.known(targets)
        output = output._replace(
            scores=output.scores.where(known, _ABSENT_SCORE),
            logits=None if output.logits is None else output.logits.where(known, _ABSENT_LOGIT),
        )
        return super().head_loss(network, output, targets, progress)

    def balancing_weights(self, train: Split) -> Tensor:
        """Weigh each label by the inverse of how often it is present."""
        assert isinstance(train.scene, LabelSets)
        counts = (train.scene.sets[train.targets] > 0).sum(0)
        return counts.sum() / (len(counts) * counts.clamp_min(1))

    @property
    def thresholds(self) -> tuple[float, ...]:
        """Give each label's threshold: the one chosen on validation, or else the default."""
        return self.spec.thresholds or (DEFAULT_THRESHOLD,) * len(self.spec.classes)

    def decide(self, scores: Tensor) -> Tensor:
        if self.spec.thresholds is None:  # as in training, which must not copy from the host
            return scores >= DEFAULT_THRESHOLD
        return scores >= scores.new_tensor(self.spec.thresholds)

    def answers(self, scores: Tensor, targets: Tensor | None = None) -> list[list[int]]:
        ranked, decided = scores.argsort(1, descending=True).tolist(), self.decide(scores).tolist()
        found = [
            [label for label in order if chosen[label]]
            for order, chosen in zip(ranked, decided, strict=True)
        ]
        return found if targets is None else [sorted(labels) for labels in found]

    def label_sets(self, scores: Tensor) -> list[list[str]]:
        return [[self.spec.classes[label] for label in row] for row in self.answers(scores)]

    def draw(self, network: Network, output: Output, targets: Tensor | None = None) -> Tensor:
        return network.draw(output.capsules, self.decide(output.scores)[:, None])

    def export_metadata(self) -> dict[str, Any]:
        return super().export_metadata() | {"thresholds": self.thresholds}

    def tuned(self, scored: Scored) -> DataSpec:
        """Calibrate, and give each label the threshold with the best F1."""
        chosen = tuple(
            thresholds.best_threshold(
                torch.tensor(scores), torch.tensor(truth).long(), thresholds.f1
            )
            for truth, scores in self.columns(scored)
        )
        return super().tuned(scored).model_copy(update={"thresholds": chosen})

    def plain_figures(self, scored: Scored) -> dict[str, float]:
        return {
            "accuracy": float(self.correct(scored).double().mean()),
            "mean_average_precision": mean_of_known(self._average_precisions(scored)) or 0.0,
        }

    def selecting(self, balanced: bool) -> Metric:
        return MEAN_AVERAGE_PRECISION

    def figures(self, scored: Scored) -> dict[str, Any]:
        """Give the share of exactly right sets as accuracy, and means over the labels present."""
        present = scored.targets > 0
        predicted = self.decide(scored.scores) & self.known(scored.targets)
        # For each label [J], the images that have it, are said to have it, and both.
        totals, calls = present.sum(0).numpy(), predicted.sum(0).numpy()
        hits = (present & predicted).sum(0).numpy()
        f1 = 2 * hits / (totals + calls).clip(min=1)
        areas, averages = self.areas_under_roc(scored), self._average_precisions(scored)
        per_class = [
            {
                "class": name,
                "total": int(totals[j]),
                "threshold": self.thresholds[j],
                "precision": float(hits[j] / max(calls[j], 1)),
                "recall": float(hits[j] / totals[j]) if totals[j] else None,
                "f1": float(f1[j]) if totals[j] else None,
                "auc": areas[j],
                "average_precision": averages[j],
            }
            for j, name in enumerate(self.spec.classes)
        ]
        return self.accuracy_figures(scored) | {
            "mean_average_precision": mean_of_known(averages),
            "macro_f1": float(f1[totals > 0].mean()) if totals.any() else None,
            "micro_f1": float(2 * hits.sum() / max(totals.sum() + calls.sum(), 1)),
            "auc": mean_of_known(areas),
            "classes": list(self.spec.classes),
            "per_class": per_class,
        }

    def _average_precisions(self, scored: Scored) -> list[float | None]:
        """Give each label's average precision, or None if no image has it."""
        from sklearn.metrics import average_precision_score

        return [
            float(average_precision_score(truth, scores)) if truth.any() else None
            for truth, scores in self.columns(scored)
        ]

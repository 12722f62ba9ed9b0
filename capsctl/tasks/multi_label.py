"""Any number of labels an image. Labels are [n,J] of 0 and 1, and each has its own threshold."""

from typing import Any

from torch import Tensor

from capsctl.data.spec import DataSpec
from capsctl.data.split import LabelSets, Split
from capsctl.models import Network, Output
from capsctl.tasks import thresholds
from capsctl.tasks.base import Scored, Task, mean_of_known
from capsctl.tasks.thresholds import DEFAULT_THRESHOLD


class MultiLabel(Task):
    def present(self, labels: Tensor) -> Tensor:
        return labels.float()

    def shown(self, labels: Tensor) -> Tensor:
        return labels[:, None].bool()

    def class_weights(self, split: Split) -> Tensor:
        assert isinstance(split.scene, LabelSets)
        counts = split.scene.sets[split.labels].sum(0)
        return counts.sum() / (len(counts) * counts.clamp_min(1))

    def chance(self, split: Split) -> float:
        return int(split.labels.bincount().max()) / len(split)

    def decide(self, scores: Tensor) -> Tensor:
        chosen = self.spec.thresholds
        return scores >= (DEFAULT_THRESHOLD if chosen is None else scores.new_tensor(chosen))

    def answers(self, scores: Tensor, labels: Tensor | None = None) -> list[list[int]]:
        rows = zip(
            scores.argsort(1, descending=True).tolist(), self.decide(scores).tolist(), strict=True
        )
        order = sorted if labels is not None else list
        return [order(j for j in best if chosen[j]) for best, chosen in rows]

    def truths(self, labels: Tensor) -> list[list[int]]:
        return [row.nonzero()[:, 0].tolist() for row in labels]

    def draw(self, network: Network, output: Output, labels: Tensor | None = None) -> Tensor:
        return network.draw(output.capsules, self.shown(self.decide(output.scores)))

    def tuned(self, scored: Scored) -> DataSpec:
        columns = zip(scored.scores.T, scored.labels.T, strict=True)
        chosen = tuple(thresholds.best_threshold(*column, thresholds.f1) for column in columns)
        return super().tuned(scored).model_copy(update={"thresholds": chosen})

    def validation(self, scored: Scored) -> dict[str, float]:
        return {
            "accuracy": float(self.correct(scored).double().mean()),
            "mean_average_precision": mean_of_known(_average_precisions(scored)) or 0.0,
        }

    def selecting(self, balanced: bool) -> str:
        return "mean_average_precision"

    def report(self, scored: Scored) -> dict[str, Any]:
        """`accuracy` is the share of exactly right sets. Means are of the labels present."""
        from sklearn.metrics import f1_score, precision_recall_fscore_support

        true, predicted = scored.labels.numpy(), self.decide(scored.scores).numpy()
        precision, recall, f1, totals = precision_recall_fscore_support(
            true, predicted, zero_division=0
        )
        areas, averages = self.areas_under_roc(scored), _average_precisions(scored)
        per_class = [
            {
                "class": name,
                "total": int(totals[j]),
                "threshold": self.spec.thresholds[j] if self.spec.thresholds else DEFAULT_THRESHOLD,
                "precision": float(precision[j]),
                "recall": float(recall[j]) if totals[j] else None,
                "f1": float(f1[j]) if totals[j] else None,
                "auc": areas[j],
                "average_precision": averages[j],
            }
            for j, name in enumerate(self.spec.classes)
        ]
        return self.headline(scored) | {
            "mean_average_precision": mean_of_known(averages),
            "macro_f1": float(f1[totals > 0].mean()) if totals.any() else None,
            "micro_f1": float(f1_score(true, predicted, average="micro", zero_division=0)),
            "auc": mean_of_known(areas),
            "classes": list(self.spec.classes),
            "per_class": per_class,
        }


def _average_precisions(scored: Scored) -> list[float | None]:
    from sklearn.metrics import average_precision_score

    columns = zip(scored.labels.T.numpy(), scored.scores.T.numpy(), strict=True)
    return [float(average_precision_score(y, x)) if y.any() else None for y, x in columns]

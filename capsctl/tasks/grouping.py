"""Grouping the P points of each sample into shapes, without labels.

Scores [n,P] are the object that each point is given to. Targets [n,P] are its true shape, or -1
for a point that is absent.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from torch import Tensor

from capsctl.data.split import Batch
from capsctl.metrics import ACCURACY
from capsctl.tasks.autoencoding import Autoencoding
from capsctl.tasks.clusters import match
from capsctl.tasks.evaluator import Evaluator, Groups, Scored

if TYPE_CHECKING:
    from capsctl.models import Network
    from capsctl.models.ensemble import Model


class PointGrouping(Autoencoding):
    """Scores how many points are grouped with the rest of their shape."""

    name = "grouping"
    headline = ACCURACY

    def accuracy_figures(self, scored: Scored) -> dict[str, Any]:
        """Count the points that are right, with objects matched to shapes anew in each sample."""
        correct, objects = 0, max(int(scored.scores.max()) + 1, len(self.spec.classes))
        for found, shapes in zip(*scored, strict=True):
            found, shapes = found[shapes >= 0], shapes[shapes >= 0]
            correct += int((match(found, shapes, objects, objects)[found] == shapes).sum())
        total = int((scored.targets >= 0).sum())
        return {"accuracy": correct / max(total, 1), "correct": correct, "total": total}

    def validation_figures(self, scored: Scored) -> dict[str, float]:
        return {"accuracy": self.accuracy_figures(scored)["accuracy"]}

    def outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        presences, features, _ = network(inputs)
        return {"capsules": features, "presences": presences}

    def evaluator(self, model: Model, labelled: bool = True) -> Evaluator:
        return _GroupingEvaluator(self, cast("Network", model))


class _GroupingEvaluator(Evaluator):
    has_targets = False  # points are right or wrong, and whole samples are not

    def __init__(self, task: PointGrouping, network: Network) -> None:
        super().__init__()
        self.task, self.network = task, network

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        objects, losses = self.task.encode(self.network, batch.images)
        return losses | {"scores": objects}

    def compute(self, groups: Groups) -> dict[str, Any]:
        return self.task.accuracy_figures(self.scored) | {
            "classes": list(self.task.spec.classes),
            "losses": {name: self.mean(name) for name in self.task.measures(self.network)},
        }

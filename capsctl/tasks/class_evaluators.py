"""How a task with classes is scored, during training and after it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch
from capsctl.tasks.evaluator import Evaluator, Groups, Validator
from capsctl.tasks.explained_variance import ExplainedVariance

if TYPE_CHECKING:
    from capsctl.models import Network
    from capsctl.models.ensemble import Model
    from capsctl.tasks.classes import ClassTask


class ClassValidator(Validator):
    """Chooses the calibration and thresholds, and then scores with them."""

    def __init__(self, task: ClassTask, network: Network) -> None:
        super().__init__()
        self.task, self.network = task, network

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        output = self.network(batch.images)
        loss = self.task.class_loss(self.network, output, batch.targets, 1.0)
        return {"scores": output.scores, "loss": loss}

    def tuned(self, spec: DataSpec) -> DataSpec:
        self.task = type(self.task)(self.task.tuned(self.scored))
        return self.task.spec

    def compute(self) -> dict[str, float]:
        return self.task.plain_figures(self.scored)


class ClassEvaluator(Evaluator):
    """Scores the classes, and how well the decoder draws if there is one."""

    def __init__(self, task: ClassTask, model: Model) -> None:
        super().__init__()
        self.task, self.model = task, model
        self.variance = ExplainedVariance(task, model)

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        output = self.model.classify(batch.images)
        self.variance.add(batch, output)
        return {"scores": output.scores}

    def compute(self, groups: Groups) -> dict[str, Any]:
        return self.task.report(self.scored, groups) | self.variance.figures()

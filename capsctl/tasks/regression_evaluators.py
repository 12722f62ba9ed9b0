"""How a regression is scored, during training and after it. n images, T targets, R resamples."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch
from capsctl.tasks.evaluator import Evaluator, Groups, Scored, Validator
from capsctl.tasks.explained_variance import ExplainedVariance
from capsctl.tasks.intervals import group_numbers, interval, resampled

if TYPE_CHECKING:
    from capsctl.models import Network
    from capsctl.models.ensemble import Model
    from capsctl.tasks.regression import Regression


class RegressionValidator(Validator):
    """Gives the mean error that selects a checkpoint, and R2 where that is defined."""

    def __init__(self, task: Regression, network: Network) -> None:
        super().__init__()
        self.task, self.network = task, network

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        output = self.network(batch.images)
        loss, error = self.task.loss_and_error(self.network, output, batch.targets)
        return {"scores": output.scores, "loss": loss, "error": error}

    def compute(self) -> dict[str, float]:
        figures = {self.task.selecting().name: self.mean("error")}
        r2 = mean_figures(self.scored)["r2"]
        return figures | {"r2": r2} if math.isfinite(r2) else figures


class RegressionEvaluator(Evaluator):
    """Scores the values, and how well the decoder draws if there is one."""

    def __init__(self, task: Regression, model: Model) -> None:
        super().__init__()
        self.task, self.model = task, model
        self.variance = ExplainedVariance(task, model)

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        output = self.model.classify(batch.images)
        self.variance.add(batch, output)
        return {"scores": output.scores}

    def compute(self, groups: Groups) -> dict[str, Any]:
        return self.task.report(self.scored, groups) | self.variance.figures()


def mean_figures(scored: Scored) -> dict[str, float]:
    """Give each figure's mean over the targets, which is NaN where it is undefined."""
    figures = _weighted_figures(scored, torch.ones(1, len(scored.scores)))
    return {name: float(values.mean()) for name, values in figures.items()}


def regression_report(spec: DataSpec, scored: Scored, groups: Groups) -> dict[str, Any]:
    """Give each figure's mean over the targets, and under "per_target", each one's own."""
    units = group_numbers(groups)
    figures = partial(_weighted_figures, scored)
    actual, resamples = figures(torch.ones(1, len(units))), resampled(figures, units)

    def of_targets(chosen: slice) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, values in actual.items():
            value = values[0, chosen].mean()
            found[name] = float(value) if value.isfinite() else None
            found[f"{name}_95"] = interval(resamples[name][:, chosen].mean(1))
        return found

    baselines = (scored.targets.double() - torch.tensor(spec.target_mean)).abs().mean(0)
    report = of_targets(slice(None)) | {"total": len(units), "targets": list(spec.classes)}
    report["per_target"] = [
        {"target": name, **of_targets(slice(t, t + 1)), "baseline_mae": float(baselines[t])}
        for t, name in enumerate(spec.classes)
    ]
    if any(groups):
        report["groups"] = int(units.max()) + 1
    return report


def _weighted_figures(scored: Scored, weights: Tensor) -> dict[str, Tensor]:
    """Give each figure [R,T] for each weighting [R,n] of the images, or NaN if it is undefined."""
    predicted, true = scored.scores.double(), scored.targets.double()
    weights = weights.double()
    shares, errors = weights / weights.sum(1, keepdim=True), predicted - true
    squared_error, r2, spearman = shares @ errors.square(), [], []
    for target in range(true.shape[1]):
        true_ranks = _centred_ranks(true[:, target], weights)
        predicted_ranks = _centred_ranks(predicted[:, target], weights)
        rank_spreads = [(shares * x.square()).sum(1).sqrt() for x in (true_ranks, predicted_ranks)]
        covariance = (shares * true_ranks * predicted_ranks).sum(1)
        spearman.append(covariance / (rank_spreads[0] * rank_spreads[1]))
        from_mean = true[:, target] - shares @ true[:, target, None]  # [R,n]
        explained = 1 - squared_error[:, target] / (shares * from_mean.square()).sum(1)
        r2.append(explained.where(rank_spreads[0] > 0, torch.nan))  # if all true values are equal
    return {
        "mae": shares @ errors.abs(),
        "rmse": squared_error.sqrt(),
        "r2": torch.stack(r2, 1),
        "spearman": torch.stack(spearman, 1),
    }


def _centred_ranks(values: Tensor, weights: Tensor) -> Tensor:
    """Rank values [n] in each resample [R,n], less the mean rank. Equal values share their rank."""
    distinct, places = values.unique(return_inverse=True)
    counts = weights.new_zeros(len(weights), len(distinct)).index_add_(1, places, weights)
    ranks = counts.cumsum(1) - counts / 2
    return ranks[:, places] - counts.sum(1, keepdim=True) / 2

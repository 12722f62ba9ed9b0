"""Classes that have an order, such as the grades of a disease. n images, J classes, R resamples.

A class's number is its rank, so a mistake has a size: how many ranks it is off.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from capsctl.metrics import KAPPA, Metric
from capsctl.tasks.classification import OneClass
from capsctl.tasks.evaluator import Groups, Scored
from capsctl.tasks.intervals import group_numbers, interval, resampled

if TYPE_CHECKING:
    from capsctl.models import Network, Output


class Ordinal(OneClass):
    """Classifies as usual, but pays for far mistakes more than for near ones."""

    name = "ordinal"
    headline = KAPPA
    loss_in_words = f"{OneClass.loss_in_words} The squared earth mover's distance was added."

    def class_loss(
        self, network: Network, output: Output, targets: Tensor, progress: Tensor | float
    ) -> Tensor:
        """Add the squared earth mover's distance to the usual loss (Hou, Yu and Samaras 2016).

        That is how far the scores, taken as a distribution over the ranks, lie from the true one.
        """
        shares = output.scores / output.scores.sum(1, keepdim=True).clamp_min(1e-6)
        distance = (shares - self.multi_hot(targets)).cumsum(1).square().sum(1)
        return super().class_loss(network, output, targets, progress) + distance

    def selecting(self, balanced: bool) -> Metric:
        return KAPPA

    def plain_figures(self, scored: Scored) -> dict[str, float]:
        figures = _figures_of(self._moments(scored).mean(0))
        return super().plain_figures(scored) | {
            name: float(value.nan_to_num(0)) for name, value in figures.items()
        }

    def report(self, scored: Scored, groups: Groups) -> dict[str, Any]:
        report, moments = super().report(scored, groups), self._moments(scored)
        resamples = resampled(partial(_weighted_figures, moments), group_numbers(groups))
        for name, value in _figures_of(moments.mean(0)).items():
            report[name] = None if value.isnan() else float(value)
            report[f"{name}_95"] = interval(resamples[name])
        return report

    def outcomes(self, scored: Scored) -> Tensor:
        """Kappa is no mean over images, so these are the jackknife's pseudo-values of it."""
        moments, count = self._moments(scored), len(scored.scores)
        without_each = _figures_of((moments.sum(0) - moments) / (count - 1))["kappa"]
        return count * _figures_of(moments.mean(0))["kappa"] - (count - 1) * without_each

    def worst_mistakes(self, scored: Scored, count: int) -> Tensor:
        """Find the images that are the most ranks off, and of those, the surest first."""
        wrong = super().worst_mistakes(scored, len(scored.scores))
        ranks_off = self._moments(scored)[wrong, 0]
        return wrong[ranks_off.argsort(descending=True, stable=True)[:count]]

    def _moments(self, scored: Scored) -> Tensor:
        """Give the five numbers of each image [n,5] whose means make kappa and the mean error."""
        true, predicted = scored.targets[:, 0].double(), self.best(scored.scores)[:, 0].double()
        off = predicted - true
        squares = true.square() + predicted.square()
        return torch.stack([off.abs(), off.square(), squares, true, predicted], dim=1)


def _figures_of(means: Tensor) -> dict[str, Tensor]:
    """Give the quadratic kappa and the mean error in ranks, from means [...,5] of the moments.

    Kappa compares the squared error with what the same answers would have if they were shuffled.
    It is NaN if all images and all answers are of one class.
    """
    error, squared_error, squares, true, predicted = means.unbind(-1)
    by_chance = squares - 2 * true * predicted
    return {"kappa": 1 - squared_error / by_chance.where(by_chance > 1e-9, torch.nan), "mae": error}


def _weighted_figures(moments: Tensor, weights: Tensor) -> dict[str, Tensor]:
    return _figures_of(weights.double() @ moments / weights.sum(1, keepdim=True))

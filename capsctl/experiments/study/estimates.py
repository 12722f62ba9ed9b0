"""Means and differences over seeds, with intervals that allow for both the seeds and the test set.

A test set is a sample too, and all seeds share it. A test over seeds alone would call any steady
gain on a handful of samples real. So a figure's variance is the sum of two parts: that between the
seeds, and that between test samples, which a jackknife over blocks of them gives for any metric.
S seeds, K blocks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.data.draws import shuffled
from capsctl.metrics import Metric
from capsctl.tasks import Scored, Task
from capsctl.tasks.evaluator import Groups
from capsctl.tasks.intervals import group_numbers

_MOST_BLOCKS = 40
_FEWEST_BLOCKS = 3


class Estimate(NamedTuple):
    """A mean over seeds, of a metric or of the difference between two contenders."""

    mean: float
    deviation: float | None  # between the seeds
    low: float | None = None  # the interval's ends. There are none if nothing shows the spread.
    high: float | None = None
    p_value: float | None = None  # for a true mean of 0

    @property
    def is_untested(self) -> bool:
        """Say whether this is a difference that nothing could test, however large it is."""
        return self.p_value is None and (self.deviation is None or abs(self.mean) > 1e-9)

    @property
    def excludes_zero(self) -> bool:
        return self.p_value is not None and self.p_value < 0.05


def blocks_of(groups: Groups, most: int = _MOST_BLOCKS) -> Tensor:
    """Deal whole groups into blocks at random, and give each sample's block [n]."""
    units = group_numbers(groups)
    return shuffled(int(units.max()) + 1, "blocks")[units] % most


def jackknife(task: Task, metric: Metric, runs: Sequence[Scored], blocks: Tensor) -> np.ndarray:
    """Give each run's metric [S,1+K]: on all samples, and then without each of the `blocks`."""
    kept = [torch.ones_like(blocks, dtype=torch.bool)]
    if len(blocks.unique()) >= _FEWEST_BLOCKS:
        kept += [blocks != block for block in blocks.unique()]
    figures = [
        [task.plain_figures(Scored(scores[rows], targets[rows]))[metric.name] for rows in kept]
        for scores, targets in runs
    ]
    return np.array(figures, float)


def estimate(table: np.ndarray, comparisons: int = 1) -> Estimate:
    """Sum up what `jackknife` gave, or the difference of two such tables.

    The 95% interval and the p-value are corrected for the number of `comparisons`, by Bonferroni's
    method, so all of the intervals hold together 95 times in 100.
    """
    from scipy import stats

    values, without_each = table[:, 0], table[:, 1:].mean(0)
    seeds, blocks, mean = len(values), len(without_each), float(values.mean())
    if seeds < 2:
        return Estimate(mean, None)
    deviation = float(values.std(ddof=1))
    if blocks == 0:
        return Estimate(mean, deviation)
    of_seeds, of_samples = deviation**2 / seeds, (blocks - 1) * float(without_each.var())
    variance = of_seeds + of_samples
    if not variance > 1e-20:  # which is also false of NaN
        return Estimate(mean, deviation)
    # Satterthwaite's degrees of freedom: few, if the few seeds make most of the variance.
    student = stats.t(variance**2 / (of_seeds**2 / (seeds - 1) + of_samples**2 / (blocks - 1)))
    error = math.sqrt(variance)
    reach = float(student.isf(0.025 / comparisons)) * error
    p_value = min(1.0, 2 * comparisons * float(student.sf(abs(mean) / error)))
    return Estimate(mean, deviation, mean - reach, mean + reach, p_value)

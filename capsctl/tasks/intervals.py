"""95% intervals: Wilson's for figures from 0 to 1, and the Bayesian bootstrap for any other.

n samples, G groups, R resamples. Samples of one group, such as a patient, tend to err together, so
both methods count groups and not samples. `tests/tasks/test_coverage.py` checks by simulation that
each interval holds the true value about 95 times in 100.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from capsctl.tasks.evaluator import Groups

_NORMAL_QUANTILE = 1.959963984540054  # 95% of a normal distribution lies this close to its mean
_FEWEST_FOR_WILSON = 10  # with fewer answers, it misses too often
_HALF_TRUSTED = 10  # a variance from so many groups counts as much as the expected one
_RESAMPLES = 1000
_FEWEST_GROUPS = 5  # fewer show too little of their spread for a bootstrap
_SMALLEST_SHAPE = 0.15  # below it, one group takes nearly all of a resample's weight
_MOST_SAMPLES = 100_000  # more take too long to resample
_WEIGHTS_AT_ONCE = 1 << 21


def group_numbers(groups: Groups) -> Tensor:
    """Number each sample's group [n]. A sample without one is a group of its own."""
    names = [f"group {group}" if group else str(n) for n, group in enumerate(groups)]
    return torch.from_numpy(np.unique(names, return_inverse=True)[1])


def wilson(share: float, count: float) -> list[float]:
    """Give Wilson's interval for a share of `count` independent answers, whole or not."""
    z = _NORMAL_QUANTILE
    divisor = 2 * (count + z**2)
    centre = (2 * count * share + z**2) / divisor
    reach = z / divisor * math.sqrt(4 * count * share * (1 - share) + z**2)
    return [centre - reach if share > 0 else 0.0, centre + reach if share < 1 else 1.0]


def _clopper_pearson(share: float, count: float) -> list[float]:
    """Give the exact interval for a share of `count` answers. It errs on the wide side."""
    from scipy.stats import beta

    right, wrong = share * count, (1 - share) * count
    low = float(beta.ppf(0.025, right, wrong + 1)) if right > 0 else 0.0
    high = float(beta.ppf(0.975, right + 1, wrong)) if wrong > 0 else 1.0
    return [low, high]


def _worth_of_few(groups: float) -> float:
    """Give the factor, below 1, by which a count shrinks if its variance is from so few groups.

    It stands for both of Student's corrections: dividing by G - 1, and t in place of the normal
    quantile.
    """
    from scipy.stats import t

    if groups < 2:
        return 0.0
    return (groups - 1) / groups * (_NORMAL_QUANTILE / float(t.ppf(0.975, groups - 1))) ** 2


@dataclass(frozen=True)
class Estimate:
    """A figure from 0 to 1 that is an average over samples, with what its interval needs."""

    value: float
    count: float  # how many independent right-or-wrong answers it is expected to be worth
    weights: Tensor  # [n]: how much each sample counts in it
    pulls: Tensor  # [n]: how far each sample moves it, which statisticians call the influence

    @classmethod
    def of_share(cls, right: Tensor, among: Tensor) -> Self | None:
        """Estimate the share of the samples `among` [n] that are `right` [n], if there are any."""
        count = int(among.sum())
        if count == 0:
            return None
        value, weights = int((right & among).sum()) / count, among.double() / count
        return cls(value, count, weights, weights * (right.double() - value))

    def interval(self, groups: Tensor) -> list[float]:
        """Give the figure's 95% interval. `groups` are the `group_numbers`."""
        size = self.effective_size(groups)
        if round(size, 6) < _FEWEST_FOR_WILSON:
            return _clopper_pearson(self.value, size)
        return wilson(self.value, size)

    def effective_size(self, groups: Tensor) -> float:
        """Count the independent answers whose share would vary as much as this figure is seen to.

        The method is Korn and Graubard's (1998). For a share without groups, it gives `count`.
        """
        weights, pulls = groups.bincount(self.weights), groups.bincount(self.pulls)  # [G]
        # The size if all the samples of a group were copies of one.
        as_copies = self.count * _sum_of_squares(self.weights) / _sum_of_squares(weights)
        if self.value in (0, 1):  # then nothing shows whether a group's samples err together
            return as_copies
        size = self.count
        if (variance := _sum_of_squares(pulls)) > 0:
            design_effect = variance / _sum_of_squares(self.pulls)  # what the groups add
            expected = self.count / max(1, design_effect)
            measured = self.value * (1 - self.value) / variance
            # A variance that rests on a few groups may be small by luck, so it is only partly
            # believed if it is smaller than expected.
            witnesses = min(_equal_groups(weights), _equal_groups(pulls))
            trust = witnesses / (witnesses + _HALF_TRUSTED)
            size = min(measured, 1 / (trust / measured + (1 - trust) / expected))
        if size <= as_copies or len(weights) == len(groups):
            return size
        return max(as_copies, size * _worth_of_few(_equal_groups(weights)))


def _sum_of_squares(values: Tensor) -> float:
    return float(values.square().sum())


def _equal_groups(terms: Tensor) -> float:
    """Count the equal terms that a sum of these squares is as good as (Satterthwaite 1946)."""
    return _sum_of_squares(terms) ** 2 / _sum_of_squares(terms.square())


def resampled(figures: Callable[[Tensor], dict[str, Tensor]], groups: Tensor) -> dict[str, Tensor]:
    """Compute `figures`, from weights [R,n] to values [R,...], under random weights of the groups.

    This is Rubin's Bayesian bootstrap. Every weight is positive, so no resample lacks a rare
    class. With few groups the weights vary more, which widens the interval as Student's t does.
    `groups` are the `group_numbers`, and the resamples are the same every time.
    """
    count = int(groups.max()) + 1
    if count < _FEWEST_GROUPS or len(groups) > _MOST_SAMPLES:
        return figures(torch.ones(1, len(groups)))  # one resample gives no interval
    # Errors and their squares have long tails, so their spread is known only as well as that of a
    # third as many normal values. Dirichlet weights divide a variance by count * shape + 1.
    shape = max(_worth_of_few(count / 3 + 1) - 1 / count, _SMALLEST_SHAPE)
    random, parts = np.random.default_rng(0), []
    for chunk in torch.arange(_RESAMPLES).split(max(1, _WEIGHTS_AT_ONCE // len(groups))):
        weights = torch.from_numpy(random.dirichlet(np.full(count, shape), len(chunk)) * count)
        parts.append(figures(weights.float().clamp_min(1e-6)[:, groups]))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def interval(values: Tensor) -> list[float] | None:
    """Give the middle 95% of a figure's resampled values [R].

    Gives None where they all agree, as after no mistake: the bootstrap then cannot show how
    uncertain the figure is.
    """
    low, high = values.nanquantile(values.new_tensor([0.025, 0.975])).tolist()
    if math.isnan(low) or math.isclose(low, high, rel_tol=1e-6):
        return None
    return [low, high]


def mean_interval(values: Tensor, groups: Groups) -> list[float] | None:
    """Give the 95% interval of the mean of the samples' values [n]."""

    def mean(weights: Tensor) -> dict[str, Tensor]:
        return {"mean": weights @ values.float() / weights.sum(1)}

    return interval(resampled(mean, group_numbers(groups))["mean"])

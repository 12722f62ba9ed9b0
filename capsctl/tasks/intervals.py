"""95% intervals: Wilson's for a share, and the bootstrap for any figure.

n samples, R resamples. A resample is a weight for each sample: how often it, or its group, was
drawn.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from capsctl.tasks.evaluator import Groups

_RESAMPLES = 1000
_MOST_SAMPLES = 100_000  # beyond this, resampling takes too long, and there is no interval
_WEIGHTS_AT_ONCE = 1 << 21


def wilson(correct: int, total: int) -> list[float]:
    """Give Wilson's interval for the share of correct answers."""
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(correct, total).proportion_ci(0.95, method="wilson")]


def group_numbers(groups: Groups) -> Tensor:
    """Number each sample's group [n]. A sample without one is a group of its own."""
    names = [f"group {group}" if group else str(n) for n, group in enumerate(groups)]
    return torch.from_numpy(np.unique(names, return_inverse=True)[1])


def resampled(figures: Callable[[Tensor], dict[str, Tensor]], units: Tensor) -> dict[str, Tensor]:
    """Compute `figures`, from weights [R,n] to values [R,...], on resamples of whole groups.

    `units` [n] are the `group_numbers`. The resamples are the same every time.
    """
    generator, count, parts = torch.Generator().manual_seed(0), int(units.max()) + 1, []
    resamples = _RESAMPLES if len(units) <= _MOST_SAMPLES else 1
    for chunk in torch.arange(resamples).split(max(1, _WEIGHTS_AT_ONCE // len(units))):
        drawn = torch.randint(count, (len(chunk), count), generator=generator)
        times = torch.zeros(drawn.shape).scatter_add_(1, drawn, torch.ones(drawn.shape))
        parts.append(figures(times[:, units]))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def interval(values: Tensor) -> list[float] | None:
    """Give the middle 95% of a figure's resampled values [R].

    Gives None where they all agree, as after no mistake, since that shows no certainty.
    """
    low, high = values.nanquantile(values.new_tensor([0.025, 0.975])).tolist()
    return [low, high] if low < high else None

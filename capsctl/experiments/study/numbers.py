"""How the report writes a metric's values, differences and intervals."""

import math
from dataclasses import dataclass

from capsctl.experiments.study.estimates import Estimate
from capsctl.figures.document import Number
from capsctl.metrics import Metric

NOTHING = Number("-", None)


@dataclass(frozen=True)
class Writer:
    """Writes the values of one metric, all with the digits that suit a `typical` one."""

    metric: Metric
    typical: float = 1

    def digits(self, value: float | None, sign: str = "") -> str:
        """Write a value without a unit. A share is in percent."""
        if value is None or math.isnan(value):
            return "-"
        if self.metric.is_share:
            return f"{100 * value:{sign}.2f}"
        is_error = not self.metric.higher_is_better and self.typical > 0  # which has any size
        decimals = max(0, 2 - math.floor(math.log10(self.typical))) if is_error else 3
        return f"{value:{sign},.{decimals}f}"

    def value(self, value: float) -> str:
        """Write a value for a sentence."""
        return f"{self.digits(value)}%" if self.metric.is_share else self.digits(value)

    def gap(self, value: float, sign: str = "") -> str:
        """Write a difference for a sentence."""
        digits = self.digits(value, sign)
        return f"{digits} points" if self.metric.is_share else digits

    def heading(self, title: str | None = None, unit: str = "%") -> str:
        title = title or self.metric.title
        return f"{title}, {unit}" if self.metric.is_share else title

    def ends(self, found: Estimate, sign: str = "") -> str:
        """Write an interval. Without a `sign` it is of the metric itself, and not a difference."""
        if found.low is None or found.high is None:
            return "-"
        low, high = (found.low, found.high) if sign else self.possible(found)
        return f"{self.digits(low, sign)} to {self.digits(high, sign)}"

    def possible(self, found: Estimate) -> tuple[float | None, float | None]:
        """Cut an interval down to the values that the metric can have."""
        if found.low is None or found.high is None:
            return None, None
        is_never_negative = self.metric.is_share or not self.metric.higher_is_better
        low = max(0.0, found.low) if is_never_negative else found.low
        return low, min(1.0, found.high) if self.metric.higher_is_better else found.high

    # Cells of a table.

    def plain(self, value: float | None) -> Number:
        return Number(self.digits(value), value)

    def with_deviation(self, found: Estimate) -> Number:
        """Give a cell such as "93.20 ± 0.41"."""
        text = self.digits(found.mean)
        if found.deviation is not None:
            text += f" ± {self.digits(found.deviation)}"
        return Number(text, found.mean, {"sd": found.deviation})

    def with_interval(self, found: Estimate, sign: str = "") -> Number:
        """Give a cell such as "93.20 (91.07 to 95.33)"."""
        text = self.digits(found.mean, sign)
        if found.low is not None:
            text += f" ({self.ends(found, sign)})"
        low, high = (found.low, found.high) if sign else self.possible(found)
        return Number(text, found.mean, {"low": low, "high": high})


def count(value: int) -> Number:
    return Number(f"{value:,}", value)


def p_value(found: Estimate) -> Number:
    if found.p_value is None:
        return NOTHING
    return Number("<0.001" if found.p_value < 0.001 else f"{found.p_value:.2g}", found.p_value)

"""The figures that runs are judged by. Reports use them too, so this module needs no torch."""

from typing import NamedTuple


class Metric(NamedTuple):
    """Says what a figure is called, which way is better, and how it is printed."""

    name: str  # its key in results and logs
    title: str  # what people are shown
    higher_is_better: bool = True
    is_share: bool = False  # it runs from 0 to 1, and is printed as a percentage

    def format(self, value: float | None) -> str:
        """Write a value of this metric for people."""
        if value is None:
            return "-"
        return f"{value:.2%}" if self.is_share else four_digits(value)

    def merit(self, value: float) -> float:
        """Turn a value into one of which more is always better."""
        return value if self.higher_is_better else -value


def four_digits(value: float, sign: str = "") -> str:
    """Write a number with four significant digits, or whole if it has more before its point."""
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"


ACCURACY = Metric("accuracy", "accuracy", is_share=True)
BALANCED_ACCURACY = Metric("balanced_accuracy", "balanced accuracy", is_share=True)
MEAN_AVERAGE_PRECISION = Metric("mean_average_precision", "mAP", is_share=True)
KAPPA = Metric("kappa", "kappa")
MAE = Metric("mae", "MAE", higher_is_better=False)
SCALED_MAE = Metric("scaled_mae", "scaled MAE", higher_is_better=False)
R2 = Metric("r2", "R2")
DICE = Metric("dice", "Dice")
SHIFT_ERROR = Metric("shift_error", "shift error", higher_is_better=False)
CHAMFER = Metric("chamfer", "Chamfer distance", higher_is_better=False)

METRICS = {
    metric.name: metric
    for metric in (
        ACCURACY,
        BALANCED_ACCURACY,
        MEAN_AVERAGE_PRECISION,
        KAPPA,
        MAE,
        SCALED_MAE,
        R2,
        DICE,
        SHIFT_ERROR,
        CHAMFER,
    )
}

# With those that are never a task's headline. `report --metric` and a study's table show them.
ALL_METRICS = METRICS | {
    metric.name: metric
    for metric in (
        Metric("macro_f1", "macro F1"),
        Metric("micro_f1", "micro F1"),
        Metric("auc", "AUC"),
        Metric("calibration_error", "calibration error", higher_is_better=False),
        Metric("rmse", "RMSE", higher_is_better=False),
        Metric("spearman", "Spearman"),
        Metric("iou", "IoU"),
        Metric("pooled_dice", "pooled Dice"),
    )
}

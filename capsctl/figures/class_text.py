"""A classifier's results as text for the terminal."""

from typing import Any

from capsctl.figures.console import say, table
from capsctl.figures.names import distinct

_MOST_CLASSES_IN_A_MATRIX = 12


def percent(value: float | None) -> str:
    """Write a share as a percentage, or a dash if there is none."""
    return "-" if value is None else f"{value:.2%}"


def decimal(value: float | None) -> str:
    """Write a figure to four decimals, or a dash if there is none."""
    return "-" if value is None else f"{value:.4f}"


def accuracy_line(figures: dict[str, Any]) -> str:
    """Write an accuracy with its counts and its interval."""
    low, high = figures["interval_95"]
    interval = f"95% interval {low:.2%} to {high:.2%}"
    if "groups" in figures:
        interval += f", allowing for {figures['groups']:,} groups"
    line = f"{figures['accuracy']:.2%} ({figures['correct']:,} of {figures['total']:,}; {interval})"
    if "half_credit_accuracy" in figures:
        line += f" exact pairs; {figures['half_credit_accuracy']:.2%} with half credit"
    return line


def show_labels(report: dict[str, Any]) -> None:
    """Print the means and the table of a multi-label evaluation."""
    macro, micro, auc = (decimal(report[key]) for key in ("macro_f1", "micro_f1", "auc"))
    say(f"Macro F1 {macro}, micro F1 {micro}, macro AUC {auc}\n")
    keys = ("threshold", "precision", "recall", "f1", "auc", "average_precision")
    table(
        ["label", "images", "threshold", "precision", "recall", "F1", "AUC", "average precision"],
        ([c["class"], c["total"], *(decimal(c[key]) for key in keys)] for c in report["per_class"]),
    )


def show_classes(report: dict[str, Any]) -> None:
    """Print the means, a row for each class, and the confusion matrix if it is small."""
    say(
        f"Balanced accuracy {report['balanced_accuracy']:.2%}, "
        f"macro F1 {report['macro_f1']:.4f}, macro AUC {decimal(report['auc'])}\n"
    )
    table(
        ["class", "accuracy", "correct", "total", "precision", "F1"],
        (
            [
                row["class"],
                percent(row["accuracy"]),
                row["correct"],
                row["total"],
                percent(row["precision"]),
                decimal(row["f1"]),
            ]
            for row in report["per_class"]
        ),
    )
    classes = report["classes"]
    if len(classes) <= _MOST_CLASSES_IN_A_MATRIX:
        say()
        rows = zip(classes, report["confusion"], strict=True)
        table(
            ["true \\ predicted", *distinct(classes, max(4, 50 // len(classes)))],
            ([name, *(count or "." for count in row)] for name, row in rows),
        )


def _with_interval(row: dict[str, Any], key: str) -> str:
    """Write a row's figure, followed by its 95% interval if it has one."""
    if row[key] is None:
        return "-"
    if (ends := row[f"{key}_95"]) is None:
        return f"{row[key]:.3f}"
    return f"{row[key]:.3f} ({ends[0]:.3f}-{ends[1]:.3f})"


def diagnostic_cells(report: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Give the header and rows of each class's sensitivity, specificity and AUC."""
    keys = ("sensitivity", "specificity", "auc")
    header = ["class", "sensitivity (95%)", "specificity (95%)", "AUC (95%)"]
    rows = [
        [row["class"], *(_with_interval(row, key) for key in keys)] for row in report["per_class"]
    ]
    return header, rows


def diagnostic_lines(report: dict[str, Any]) -> list[str]:
    """Write the calibration error, and for two classes, the operating point."""
    state = "" if report["calibrated"] else ", as the scores are not calibrated into probabilities"
    lines = [f"Calibration error {report['calibration_error']:.3f}{state}"]
    if point := report.get("threshold"):
        lines.append(
            f"Answering '{point['class']}' from a probability of {point['probability']:.3f}, "
            f"chosen on validation: sensitivity {_with_interval(point, 'sensitivity')}, "
            f"specificity {_with_interval(point, 'specificity')}"
        )
    return lines


def show_robustness(report: dict[str, Any]) -> None:
    """Print the results of `--attack` and `--scramble`, if there are any."""
    if attack := report.get("attack"):
        say()
        table(
            ["epsilon", f"accuracy under {attack['method'].upper()}"],
            ([f"{point['epsilon']:g}", percent(point["accuracy"])] for point in attack["results"]),
        )
    if scramble := report.get("scramble"):
        say(
            f"\nWith {scramble['tiles']}x{scramble['tiles']} tiles scrambled, the true class's "
            f"mean score goes from {scramble['true_score_intact']:.3f} to "
            f"{scramble['true_score_scrambled']:.3f}, and accuracy to {scramble['accuracy']:.2%}."
        )

"""Results as text for the terminal."""

from collections.abc import Sequence
from typing import Any

from capsctl.figures import clusters
from capsctl.figures.console import say, table
from capsctl.figures.names import distinct

_MOST_CLASSES_IN_A_MATRIX = 12


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2%}"


def accuracy_line(figures: dict[str, Any]) -> str:
    low, high = figures["interval_95"]
    line = (
        f"{figures['accuracy']:.2%} ({figures['correct']:,} of {figures['total']:,}; "
        f"95% interval {low:.2%} to {high:.2%})"
    )
    if "groups" in figures:
        line = f"{line[:-1]}, allowing for {figures['groups']:,} groups)"
    if "half_credit_accuracy" in figures:
        line += f" exact pairs; {figures['half_credit_accuracy']:.2%} with half credit"
    return line


def show_headline(report: dict[str, Any]) -> None:
    if "interval_95" in report:
        say(f"Accuracy on {report['data']}, {report['split']}: {accuracy_line(report)}")
    if "losses" in report:
        clusters.show_headline(report)
    if "mean_average_precision" in report:
        precision = _figure(report["mean_average_precision"])
        say(f"That counts exactly right sets of labels. Mean average precision: {precision}")
    if report.get("training_images"):
        say(f"This is no fair test: {report['training_images']:,} of the images were trained on.")
    if "aids" in report:
        say(f"With {' and '.join(report['aids'])}")
    if "familiar" in report:
        say(f"Accuracy on familiar images, as in training: {accuracy_line(report['familiar'])}")
    if (share := report.get("explained_variance")) is not None:
        say(f"The decoder explains {share:.0%} of the variance within a class")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _show_labels(report: dict[str, Any]) -> None:
    macro, micro, auc = (_figure(report[key]) for key in ("macro_f1", "micro_f1", "auc"))
    say(f"Macro F1 {macro}, micro F1 {micro}, macro AUC {auc}\n")
    keys = ("threshold", "precision", "recall", "f1", "auc", "average_precision")
    table(
        ["label", "images", "threshold", "precision", "recall", "F1", "AUC", "average precision"],
        ([c["class"], c["total"], *(_figure(c[key]) for key in keys)] for c in report["per_class"]),
    )


def _show_classes(report: dict[str, Any]) -> None:
    auc = _figure(report["auc"])
    say(
        f"Balanced accuracy {report['balanced_accuracy']:.2%}, "
        f"macro F1 {report['macro_f1']:.4f}, macro AUC {auc}\n"
    )
    table(
        ["class", "accuracy", "correct", "total", "precision", "F1"],
        (
            [
                c["class"],
                percent(c["accuracy"]),
                c["correct"],
                c["total"],
                percent(c["precision"]),
                f"{c['f1']:.4f}",
            ]
            for c in report["per_class"]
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
    if row[key] is None:
        return "-"
    return f"{row[key]:.3f}" + (
        " ({:.3f}-{:.3f})".format(*ends) if (ends := row[f"{key}_95"]) else ""
    )


def diagnostic_cells(report: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    keys = ("sensitivity", "specificity", "auc")
    return ["class", "sensitivity (95%)", "specificity (95%)", "AUC (95%)"], [
        [row["class"], *(_with_interval(row, key) for key in keys)] for row in report["per_class"]
    ]


def diagnostic_lines(report: dict[str, Any]) -> list[str]:
    state = "" if report["calibrated"] else ", with no calibration fitted on validation images"
    lines = [f"Calibration error {report['calibration_error']:.3f}{state}"]
    if point := report.get("threshold"):
        lines.append(
            f"Answering '{point['class']}' from a probability of {point['probability']:.3f}, "
            f"chosen on validation: sensitivity {_with_interval(point, 'sensitivity')}, "
            f"specificity {_with_interval(point, 'specificity')}"
        )
    return lines


def show_evaluation(report: dict[str, Any]) -> None:
    show_headline(report)
    if "losses" in report:
        clusters.show_details(report)
        if "per_class" not in report:
            return
        say()
    (_show_classes if "confusion" in report else _show_labels)(report)
    say()
    table(*diagnostic_cells(report))
    say("\n".join(["", *diagnostic_lines(report)]))
    if "attack" in report:
        say()
        table(
            ["epsilon", f"accuracy under {report['attack']['method'].upper()}"],
            ([f"{p['epsilon']:g}", percent(p["accuracy"])] for p in report["attack"]["results"]),
        )
    if scramble := report.get("scramble"):
        say(
            f"\nWith {scramble['tiles']}x{scramble['tiles']} tiles scrambled, the true class's "
            f"mean score goes from {scramble['true_score_intact']:.3f} to "
            f"{scramble['true_score_scrambled']:.3f}, and accuracy to {scramble['accuracy']:.2%}."
        )


def show_comparison(reports: Sequence[dict[str, Any]]) -> None:
    def cells(report: dict[str, Any]) -> dict[str, str]:
        row = {
            "run": report["runs"][0],
            "data": report["data"],
            "accuracy": percent(report["accuracy"]),
            "95% interval": " to ".join(map(percent, report.get("interval_95", ()))) or "-",
            "images": f"{report['total']:,}",
        }
        if "mean_average_precision" in report:
            row["mAP"] = _figure(report["mean_average_precision"])
        if "aids" in report:
            row["with"] = ", ".join(report["aids"])
        if "familiar" in report:
            row["familiar"] = percent(report["familiar"]["accuracy"])
        for point in report.get("attack", {}).get("results", []):
            row[f"{report['attack']['method']} {point['epsilon']:g}"] = percent(point["accuracy"])
        if "scramble" in report:
            row["scrambled"] = percent(report["scramble"]["accuracy"])
            row["score drop"] = f"{report['scramble']['true_score_drop']:.3f}"
        return row

    rows = [cells(report) for report in reports]
    header = list(dict.fromkeys(name for row in rows for name in row))
    table(header, ([row.get(name, "-") for name in header] for row in rows), left=2)


def show_model(summary: dict[str, Any]) -> None:
    shape = "x".join(map(str, summary["input"]))
    say(
        f"{summary['model']} on {summary['data']}: "
        f"{shape} images, {len(summary['classes'])} classes\n"
    )
    table(
        ["layer", "kind", "output", "parameters"],
        (
            [row["name"], row["kind"], "x".join(map(str, row["output"])), f"{row['parameters']:,}"]
            for row in summary["layers"]
        ),
        left=3,
    )
    counts = summary["parameters"]
    say(
        f"\nParameters: {counts['total']:,} "
        f"(routing {counts['routing']:,}, decoder {counts['decoder']:,})"
    )
    if summary["primary_capsules"]:
        say(
            f"Capsules: {summary['primary_capsules']:,} primary, "
            f"{summary['routed_capsules']:,} routed"
        )
    say(
        f"Memory to train: about {summary['memory_bytes'] / 1e9:,.1f} GB "
        f"at batch size {summary['batch_size']}, on {summary['device']}"
    )
    say(f"FLOPs: {summary['flops'] / 1e6:,.1f} million for an image (a multiply-add counts two)")
    if "latency_seconds" in summary:
        say(
            f"Latency: {1000 * summary['latency_seconds']:.2f} ms for one image. Throughput: "
            f"{summary['images_per_second']:,.0f} images a second, on {summary['hardware']['name']}"
        )

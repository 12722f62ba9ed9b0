"""The tables of a study's report."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from capsctl.config import Config, flat_config
from capsctl.config.keys import facts_of
from capsctl.config.search import describe_space
from capsctl.experiments.study.answer import verdict
from capsctl.experiments.study.contenders import PAIR, backbone_stays_frozen
from capsctl.experiments.study.estimates import Estimate
from capsctl.experiments.study.findings import Curve, Findings, Subgroup
from capsctl.experiments.study.numbers import NOTHING, Writer, count, p_value
from capsctl.figures.document import Number, Table
from capsctl.metrics import ALL_METRICS, Metric

Row = dict[str, str | Number]
Report = Mapping[str, Any]  # what `eval --json` prints

_SPLITS = {"train": "training", "val": "validation", "test": "test"}
# The figures that a class's or a target's row may have. Each task's rows have some of them.
_OF_A_CLASS = [
    *(Metric(name, name) for name in ("sensitivity", "specificity", "precision")),
    *(Metric("f1", "F1"), Metric("average_precision", "average precision")),
    *(ALL_METRICS[name] for name in ("auc", "dice", "iou", "mae", "rmse", "r2", "spearman")),
]


def data_table(found: Findings) -> Table:
    """Count each split's samples, groups and classes, or give the spread of its targets."""
    checked = found.record.data

    def counts(title: str, by_split: Mapping[str, int]) -> Row:
        return {"": title} | {name: count(by_split[split]) for split, name in _SPLITS.items()}

    rows = [counts("samples", checked["counts"])]
    if any(checked["groups"].values()):
        rows.append(counts("groups", checked["groups"]))
    rows += [counts(f"with class {name}", n) for name, n in checked["class_counts"].items()]
    for name, shares in checked.get("pixel_shares", {}).items():
        cells = {title: Number(f"{shares[s]:.1%}", shares[s]) for s, title in _SPLITS.items()}
        rows.append({"": f"pixels of {name}"} | cells)
    for name, by_split in checked.get("targets", {}).items():
        for figure in ("mean", "std", "min", "max"):
            values = {title: by_split[split][figure] for split, title in _SPLITS.items()}
            rows.append(
                {"": f"{name}: {figure}"} | {t: Number(f"{v:.4g}", v) for t, v in values.items()}
            )
    folds = " Training and validation are those of the first fold." if found.data.folds > 1 else ""
    return Table("data", f"What each split holds.{folds}", rows)


def results_table(found: Findings) -> Table:
    """Give each contender's score by the study's metric, with its size and speed."""
    writer, rows = found.writer, []
    for name, entrant in found.record.entrants.items():
        test, results = found.test(name), found.results[name]
        low, high = writer.possible(test)
        seconds = statistics.mean(run["time"]["training_seconds"] for run in results)
        millions, milliseconds = (entrant.flops or 0) / 1e6, 1000 * (entrant.latency or 0)
        row: Row = {
            "model": name,
            writer.heading("validation"): writer.plain(found.validation(name)),
            writer.heading("test"): writer.with_deviation(test),
            "95% interval": Number(writer.ends(test), low, {"high": high}),
            "parameters": count(results[0]["parameters"]),
            "MFLOPs": Number(
                f"{millions:,.0f}" if millions >= 100 else f"{millions:.3g}", millions
            ),
            "latency, ms": Number(f"{milliseconds:.2f}", milliseconds),
            "training, s": Number(f"{seconds:,.1f}", seconds),
        }
        rows.append(row)
    caption = (
        f"{found.metric.title[0].upper()}{found.metric.title[1:]}: the mean over "
        f"{found.plan.seeds} seeds, ± their standard deviation. The interval allows for both the "
        "seeds and the test samples. Parameters include any decoder and frozen backbone. FLOPs and "
        f"latency are for one input ({found.input}), without the decoder."
    )
    return Table("results", caption, rows)


def other_metrics_table(found: Findings) -> Table:
    """Give every figure that the task reports of the test set."""
    first = found.results[found.chosen][0]
    metrics = [metric for name, metric in ALL_METRICS.items() if first.get(name) is not None]
    rows = []
    for name, results in found.results.items():
        row: Row = {"model": name}
        for metric in metrics:
            writer = Writer(metric, first[metric.name])
            values = [run[metric.name] for run in results if run.get(metric.name) is not None]
            row[writer.heading()] = writer.with_deviation(_over_runs(values)) if values else NOTHING
        rows.append(row)
    return Table(
        "metrics", "All the task's metrics on the test set: mean ± standard deviation.", rows
    )


def _over_runs(values: Sequence[float]) -> Estimate:
    return Estimate(statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None)


def _difference_cells(found: Findings, first: str, second: str, difference: Estimate) -> Row:
    writer = found.writer
    return {
        "verdict": verdict(first, second, difference, found.metric),
        writer.heading("difference", "points"): writer.with_interval(difference, "+"),
        "p": p_value(difference),
    }


def differences_table(found: Findings) -> Table:
    """Give each paired difference between two contenders."""
    rows = [
        {"comparison": f"{first} less {second}"} | _difference_cells(found, first, second, change)
        for first, second, change in found.comparisons
    ]
    caption = (
        f"Paired differences in test {found.metric.title}, with 95% intervals. Intervals and "
        f"p-values are corrected for these {len(rows)} comparisons."
    )
    return Table("differences", caption, rows)


def claims_table(found: Findings) -> Table:
    """Give capsules' lead over the CNN in each condition."""
    rows = [
        {"condition": condition} | _difference_cells(found, *PAIR, difference)
        for condition, difference in found.claims.items()
    ]
    caption = (
        f"Capsules' test {found.metric.title} less the CNN's, with 95% intervals that are "
        f"corrected for these {len(rows)} comparisons. A disturbance's row is the mean over its "
        "amounts, and includes any lead on undisturbed samples."
    )
    return Table("conditions", caption, rows)


def curves_table(found: Findings, curves: Sequence[Curve]) -> Table:
    """Give the figures behind the charts of disturbances and of less data."""
    rows = []
    for curve in curves:
        for at, amount in enumerate(curve.amounts):
            row: Row = {"condition": f"{curve.name} ({curve.unit})"}
            row["amount"] = Number(f"{amount:g}", amount)
            for name, scores in curve.scores.items():
                row[found.writer.heading(name)] = found.writer.with_deviation(scores[at])
            rows.append(row)
    caption = f"Test {found.metric.title} in each condition: mean ± standard deviation over seeds."
    return Table("curves", caption, rows)


def classes_table(name: str, caption: str, reports: Mapping[str, Sequence[Report]]) -> Table:
    """Give each class's or target's figures, as means over each contender's `reports`."""
    first = next(iter(reports.values()))[0]
    key, noun = ("per_class", "class") if "per_class" in first else ("per_target", "target")
    metrics = [metric for metric in _OF_A_CLASS if metric.name in first[key][0]]
    rows = []
    for at, entry in enumerate(first[key]):
        for contender, own in reports.items():
            row: Row = {noun: entry[noun], "model": contender}
            row["samples"] = count(entry.get("total", first["total"]))
            for metric in metrics:
                writer = Writer(metric, entry[metric.name] or 1)
                row[metric.title] = _mean_cell(writer, [report[key][at] for report in own])
            rows.append(row)
    return Table(name, caption, rows)


def _mean_cell(writer: Writer, entries: Sequence[Report]) -> Number:
    """Average one figure of a class over some runs, and the ends of its interval too."""
    name = writer.metric.name
    values = [entry[name] for entry in entries if entry[name] is not None]
    if not values:
        return NOTHING
    intervals = [entry.get(f"{name}_95") for entry in entries]
    if None in intervals:
        return writer.plain(statistics.mean(values))
    low, high = map(statistics.mean, zip(*intervals, strict=True))
    return writer.with_interval(Estimate(statistics.mean(values), None, low, high))


def subgroups_table(found: Findings, name: str, caption: str, groups: Sequence[Subgroup]) -> Table:
    """Give each contender's score in each subgroup."""
    writer, rows = found.writer, []
    for group in groups:
        row: Row = {"column": group.column, "value": group.value, "samples": count(group.samples)}
        rows.append(
            row | {writer.heading(n): writer.with_interval(s) for n, s in group.scores.items()}
        )
    return Table(name, caption, rows)


def search_table(found: Findings) -> Table:
    """Say what each contender is, what was searched, and what validation chose."""
    rows: list[Row] = []
    for name, contender in found.contenders.items():
        chosen = found.record.entrants[name].settings
        rows.append(
            {
                "model": name,
                "what it is": contender.description,
                "searched": describe_space(contender.space) or "nothing",
                "chosen": " ".join(f"{key}={value}" for key, value in chosen.items()) or "-",
            }
        )
    return Table("search", "The contenders, and their settings.", rows)


def _settings_in_use(config: Config) -> dict[str, Any]:
    """Give a config's keys, less the augmentation if a backbone stays frozen and so has none."""
    settings = flat_config(config)
    if backbone_stays_frozen(config):
        return {key: v for key, v in settings.items() if not key.startswith("data.augment.")}
    return settings


def settings_table(found: Findings) -> Table:
    """List every setting of the models, their losses and their training."""
    configs = {name: _settings_in_use(found.config(name)) for name in found.contenders}
    rows = []
    for key in sorted({key for config in configs.values() for key in config}):
        is_recipe = key.startswith(("model.", "loss.", "train.", "tta.", "data.augment."))
        if is_recipe and not facts_of(key).incidental and any(c.get(key) for c in configs.values()):
            cells = {name: config.get(key) for name, config in configs.items()}
            rows.append({"key": key} | {n: "-" if v is None else str(v) for n, v in cells.items()})
    return Table("settings", "Every setting of the final trainings that is not off.", rows)

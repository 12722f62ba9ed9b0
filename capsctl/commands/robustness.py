"""How any model's score holds up under rotation, shift and noise. `capsctl inspect` shows it."""

from pathlib import Path
from typing import Any

from capsctl.commands.evaluate.data import prepare
from capsctl.commands.evaluate.subgroups import headline_figures
from capsctl.data.disturbances import Disturbance
from capsctl.data.kinds import kind_of
from capsctl.data.split import Split
from capsctl.figures.canvas import save_figure
from capsctl.figures.robustness import robustness_chart
from capsctl.models import Network
from capsctl.progress import track
from capsctl.run.trained import TrainedRun
from capsctl.tasks import Scored
from capsctl.tasks.scoring import default_batch_size, feed


def score_disturbed(network: Network, split: Split, how: Disturbance, amount: float) -> Scored:
    """Give the network's scores for a split whose every sample is disturbed by that amount."""
    evaluator, batch_size = network.task.evaluator(network), default_batch_size(network.config)
    with track(f"Under {how.name} of {amount:g}", len(split)) as advance:
        for count in evaluator.read_disturbed(split, network.spec, batch_size, how, amount):
            advance(count)
    return evaluator.scored


def measure_robustness(
    run: TrainedRun, split_name: str = "test", limit: int | None = None
) -> dict[str, Any] | None:
    """Give the headline metric at each amount of each disturbance, from the amount 0 upwards.

    The result is None if the samples have no right answers, or their kind has no disturbances.
    """
    network, task, labelled = run.network, run.task, run.dataset.spec.labelled
    disturbances = kind_of(network.spec).disturbances()
    plain = task.evaluator(network, labelled)
    if not (disturbances and plain.has_targets):
        return None
    split, items = prepare(run, run.dataset, split_name, limit)
    groups, batch_size = [item.group for item in items], default_batch_size(run.config)
    feed(plain, split, network.spec, batch_size)
    undisturbed = {"amount": 0} | headline_figures(task.headline, plain.compute(groups))

    curves = []
    for disturbance in disturbances:
        points = [undisturbed]
        for amount in disturbance.amounts:
            report = task.report(score_disturbed(network, split, disturbance, amount), groups)
            points.append({"amount": amount} | headline_figures(task.headline, report))
        curves.append({"name": disturbance.name, "unit": disturbance.unit, "points": points})
    found = {"metric": task.headline.name, "total": len(split), "curves": curves}
    return found | {"note": task.note_on_disturbances}


def inspect_robustness(run: TrainedRun, limit: int, out: Path | None) -> dict[str, Any]:
    """Give the part of `inspect`'s report that needs no capsules, and save its chart."""
    report: dict[str, Any] = {"run": run.name, "data": run.config.data.title, "figures": []}
    if found := measure_robustness(run, "test", limit):
        path = out / "robustness.png" if out else run.figure_path("robustness.png")
        save_figure(robustness_chart({run.name: found}), path)
        report |= {"images": found["total"], "robustness": found, "figures": [str(path)]}
    return report

"""`capsctl inspect`: what routing does in a trained classifier."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsctl.analysis import routing_stats
from capsctl.analysis.geometry import grid_axes
from capsctl.analysis.pose import pose_response
from capsctl.commands.evaluate.data import prepare
from capsctl.config import flat_config
from capsctl.data.batches import plain_batches
from capsctl.data.holdout import limited
from capsctl.data.split import Split
from capsctl.figures import diagnostics
from capsctl.figures.canvas import save_figure
from capsctl.figures.painter import Painter
from capsctl.models import Network
from capsctl.progress import track
from capsctl.run.trained import TrainedRun
from capsctl.tasks import ClassTask
from capsctl.tasks.evaluator import Groups
from capsctl.tasks.scoring import default_batch_size, score_split

_POSE_IMAGES = 200
_ITERATIONS_TRIED = (1, 2, 3, 4, 5)
_CLASSES_MAPPED = 3


def inspect_routing(
    run: TrainedRun, task: ClassTask, painter: Painter, image: Tensor, limit: int, out: Path | None
) -> dict[str, Any]:
    """Measure routing on a balanced subset of the test images, and map the votes in `image`."""
    network, config = run.network, run.config
    split, items = prepare(run, run.dataset, "test", limit)
    pose_split = limited(split, _POSE_IMAGES, config.seed)
    batch_size = default_batch_size(config)

    accuracies = _accuracies(network, task, split, [item.group for item in items], batch_size)
    statistics = _coupling_statistics(network, split, batch_size)
    rows, columns = grid_axes(network, image)
    report: dict[str, Any] = {
        "run": run.name,
        "data": config.data.title,
        "images": len(split),
        **accuracies,
        "couplings": statistics.couplings(),
        "capsules": statistics.capsules(),
        "votes": _votes(network, image),
        "vote_centres": {"rows": rows.centres, "columns": columns.centres},
        "pose_images": len(pose_split),
        "pose": pose_response(network, task, pose_split, batch_size),
    }
    if pooling := _pooling(network, split, batch_size):
        report["pooling"] = pooling

    figures = {
        "routing.png": diagnostics.routing_chart(report, statistics.highest.tolist()),
        "votes.png": painter.votes(image[0], report["votes"], rows.centres, columns.centres),
        "pose.png": diagnostics.pose_chart(report["pose"]),
    }
    report["figures"] = []
    for name, figure in figures.items():
        path = out / name if out else run.figure_path(name)
        save_figure(figure, path)
        report["figures"].append(str(path))
    return report


def _accuracies(
    network: Network, task: ClassTask, split: Split, groups: Groups, batch_size: int
) -> dict[str, Any]:
    """Score the split as trained, without routing, and with each number of iterations."""
    routed = score_split(network, split, batch_size)
    with routing_stats.uniform_couplings(network):
        uniform = score_split(network, split, batch_size, "With uniform couplings")
    by_iterations = []
    if "model.routing_iterations" in flat_config(network.config):
        for count in _ITERATIONS_TRIED:
            with routing_stats.iterating(network, count):
                scored = score_split(network, split, batch_size, f"Routing {count} times")
            by_iterations.append({"iterations": count, **task.accuracy_figures(scored, groups)})
    return {
        "accuracy": task.accuracy_figures(routed)["accuracy"],
        "uniform_accuracy": task.accuracy_figures(uniform)["accuracy"],
        **task.routing_effect(routed.scores, uniform.scores),
        "accuracy_by_iterations": by_iterations,
    }


def _coupling_statistics(
    network: Network, split: Split, batch_size: int
) -> routing_stats.CouplingStatistics:
    """Trace the couplings of every image in the split."""
    statistics = routing_stats.CouplingStatistics()
    with track("Tracing couplings", len(split)) as advance:
        for batch in plain_batches(split, network.spec, batch_size):
            statistics.add(network, batch.images)
            advance(len(batch.images))
    return statistics


@torch.no_grad()
def _votes(network: Network, image: Tensor) -> list[dict[str, Any]]:
    """Map the support for each of the best classes of one image [1,C,H,W]."""
    classes = network.spec.classes
    scores = network(image).scores[0]  # [J]
    maps = routing_stats.vote_maps(network, image)  # [J,rows,columns]
    best = scores.topk(min(_CLASSES_MAPPED, len(classes))).indices.tolist()
    return [
        {"class": classes[index], "score": float(scores[index]), "support": maps[index].tolist()}
        for index in best
    ]


def _pooling(network: Network, split: Split, batch_size: int) -> list[dict[str, Any]]:
    """Say how often each capsule type wins, for each path of a model that pools capsules."""
    images = (batch.images for batch in plain_batches(split, network.spec, batch_size))
    return [
        {"path": path, "commonest_type_share": max(shares), "type_shares": shares}
        for path, shares in enumerate(routing_stats.type_shares(network, images), start=1)
    ]

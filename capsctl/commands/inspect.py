"""`capsctl inspect`: what routing does in a trained classifier."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsctl.analysis import routing_stats
from capsctl.analysis.geometry import grid_axes
from capsctl.analysis.pose import pose_response
from capsctl.config import flat_config
from capsctl.data.batches import plain_batches
from capsctl.data.holdout import limited
from capsctl.errors import UserError
from capsctl.figures import diagnostics
from capsctl.figures.canvas import save_figure
from capsctl.progress import track
from capsctl.run.trained import TrainedRun
from capsctl.tasks import ClassTask
from capsctl.tasks.scoring import default_batch_size, score_split

_POSE_IMAGES = 200


def inspect_routing(
    run: TrainedRun, task: ClassTask, image: Tensor, limit: int, out: Path | None
) -> dict[str, Any]:
    """Measure routing on a balanced subset of the test images, and map the votes in `image`."""
    network, config, spec = run.network, run.config, run.network.spec
    if not routing_stats.routing_layers(network):
        why = "does not route its capsules" if config.has_capsules else "has no capsules"
        raise UserError(f"This model {why}, so there is no routing to inspect.")
    split = limited(run.split("test"), limit, config.seed)
    batch_size = default_batch_size(config)

    routed = score_split(network, split, batch_size)
    with routing_stats.uniform_couplings(network):
        uniform = score_split(network, split, batch_size, "With uniform couplings")
    by_iterations = []
    for count in range(1, 6) if "model.routing_iterations" in flat_config(config) else ():
        with routing_stats.iterating(network, count):
            scored = score_split(network, split, batch_size, f"Routing {count} times")
        by_iterations.append({"iterations": count, **task.accuracy_figures(scored)})
    statistics = routing_stats.CouplingStatistics()
    with track("Tracing couplings", len(split)) as advance:
        for batch in plain_batches(split, spec, batch_size):
            statistics.add(network, batch.images)
            advance(len(batch.images))

    with torch.no_grad():
        best = network(image).scores[0].topk(min(3, len(spec.classes)))
    maps = routing_stats.vote_maps(network, image)[best.indices].cpu()
    pose_split = limited(split, _POSE_IMAGES, config.seed)
    rows, columns = grid_axes(network, image)
    report: dict[str, Any] = {
        "run": run.name,
        "data": config.data.title,
        "images": len(split),
        "accuracy": task.accuracy_figures(routed)["accuracy"],
        "uniform_accuracy": task.accuracy_figures(uniform)["accuracy"],
        **task.routing_effect(routed.scores, uniform.scores),
        "accuracy_by_iterations": by_iterations,
        "couplings": statistics.couplings(),
        "capsules": statistics.capsules(),
        "votes": [
            {"class": spec.classes[index], "score": score, "support": support.tolist()}
            for index, score, support in zip(
                best.indices.tolist(), best.values.tolist(), maps, strict=True
            )
        ],
        "vote_centres": {"rows": rows.centres, "columns": columns.centres},
        "pose_images": len(pose_split),
        "pose": pose_response(network, task, pose_split, batch_size),
    }
    images = (batch.images for batch in plain_batches(split, spec, batch_size))
    if paths_shares := routing_stats.type_shares(network, images):
        report["pooling"] = [
            {"path": path, "commonest_type_share": max(shares), "type_shares": shares}
            for path, shares in enumerate(paths_shares, start=1)
        ]
    figures = {
        "routing.png": diagnostics.routing_chart(report, statistics.highest.tolist()),
        "votes.png": diagnostics.votes_picture(
            image[0], report["votes"], rows.centres, columns.centres
        ),
        "pose.png": diagnostics.pose_chart(report["pose"]),
    }
    paths = [out / name if out else run.figure_path(name) for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        save_figure(figure, path)
    return report | {"figures": list(map(str, paths))}

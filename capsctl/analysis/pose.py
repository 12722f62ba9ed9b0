"""How accuracy and the true class's capsule move as the input is rotated, shifted and scaled."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsctl.data.batches import plain_batches
from capsctl.data.geometry import linear_maps, on_background, warp
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.progress import track
from capsctl.tasks import ClassTask, Scored

AMOUNTS = {
    "rotation": (-45, -30, -15, 0, 15, 30, 45),  # degrees anticlockwise
    "shift": (-0.21, -0.14, -0.07, 0, 0.07, 0.14, 0.21),  # to the right, as a share of the width
    "scale": (0.55, 0.7, 0.85, 1, 1.15, 1.3, 1.45),
}


def moved(images: Tensor, kind: str, amount: float) -> Tensor:
    pose = {"rotation": 0.0, "shift": 0.0, "scale": 1.0} | {kind: amount}
    angle, shift, scale = (images.new_full((len(images),), value) for value in pose.values())
    zero, size = torch.zeros_like(angle), (images.shape[2], images.shape[3])
    shifts = torch.stack([shift * size[1], zero], dim=1)
    return warp(images, linear_maps(angle, zero, scale, scale), shifts, size)


@torch.no_grad()
def pose_response(
    network: Network, task: ClassTask, split: Split, batch_size: int
) -> dict[str, list[dict[str, Any]]]:
    """For each amount: the accuracy, the capsule's mean distance from where it was, and each
    dimension's mean change. That is for one class, as each uses its dimensions in its own way."""
    batches = list(plain_batches(split, network.spec, batch_size))
    labels = torch.cat([batch.targets for batch in batches])
    first = torch.tensor([(row or [0])[0] for row in task.truths(labels)], device=labels.device)
    rows, shown = torch.arange(len(labels), device=labels.device), first.min()

    def respond(kind: str, amount: float) -> tuple[Tensor, Tensor]:
        move = partial(moved, kind=kind, amount=amount)
        outputs = [network(on_background(move, b.images, network.spec.fill)) for b in batches]
        capsules = torch.cat([output.capsules for output in outputs])[rows, first]
        return torch.cat([output.scores for output in outputs]), capsules

    still = respond("scale", 1)[1]
    response: dict[str, list[dict[str, Any]]] = {kind: [] for kind in AMOUNTS}
    with track("Moving the input", sum(map(len, AMOUNTS.values()))) as advance:
        for kind, amounts in AMOUNTS.items():
            for amount in amounts:
                scores, capsules = respond(kind, amount)
                point = {
                    "amount": amount,
                    "accuracy": int(task.correct(Scored(scores, labels)).sum()) / len(labels),
                    "capsule_distance": float((capsules - still).norm(dim=1).mean()),
                    "class": network.spec.classes[int(shown)],
                    "dimension_changes": (capsules - still)[first == shown].mean(0).tolist(),
                }
                response[kind].append(point)
                advance(1)
    return response

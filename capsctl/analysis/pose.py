"""How accuracy and the true class's capsule move as the input is rotated, shifted and scaled."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsctl.data.batches import plain_batches
from capsctl.data.disturbances import Movement
from capsctl.data.geometry import linear_maps, on_background, warp
from capsctl.data.kinds import kind_of
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.progress import track
from capsctl.tasks import ClassTask, Scored

AMOUNTS = {
    "rotation": (-45, -30, -15, 0, 15, 30, 45),  # degrees anticlockwise
    "shift": (-0.21, -0.14, -0.07, 0, 0.07, 0.14, 0.21),  # to the right, as a share of the width
    "scale": (0.55, 0.7, 0.85, 1, 1.15, 1.3, 1.45),
}


def moved(images: Tensor, amounts: Tensor, kind: str) -> Tensor:
    """Rotate, shift or scale images [B,C,H,W], by amounts [B] in the units of `AMOUNTS`."""
    height, width = images.shape[2:]
    still = torch.zeros_like(amounts)
    pose = {"rotation": still, "shift": still, "scale": still + 1} | {kind: amounts}
    angle, shift, scale = pose.values()
    zero = torch.zeros_like(angle)
    shifts = torch.stack([shift * width, zero], dim=1)
    return warp(images, linear_maps(angle, zero, scale, scale), shifts, (height, width))


@torch.no_grad()
def pose_response(
    network: Network, task: ClassTask, split: Split, batch_size: int
) -> dict[str, list[dict[str, Any]]]:
    """Measure how the network responds to each amount of each kind of movement.

    A point has the accuracy, the true capsule's mean distance from where it was, and each
    dimension's mean change. The changes are of one class, as each class uses its dimensions in its
    own way.
    """
    batches = list(plain_batches(split, network.spec, batch_size))
    labels = torch.cat([batch.targets for batch in batches])
    # An image with several classes counts for its first, and one with none for class 0.
    first_classes = [classes[0] if classes else 0 for classes in task.truths(labels)]
    true_class = torch.tensor(first_classes, device=labels.device)  # [n]
    followed_class = true_class.min()
    rows = torch.arange(len(labels), device=labels.device)

    movements = kind_of(network.spec).movements() or {
        kind: Movement(amounts, partial(moved, kind=kind)) for kind, amounts in AMOUNTS.items()
    }

    def respond(kind: str, amount: float) -> tuple[Tensor, Tensor]:
        """Give the scores [n,J] and the true class's capsules [n,E] of the moved images."""

        def move(images: Tensor) -> Tensor:
            return movements[kind].apply(images, images.new_full((len(images),), amount))

        outputs = [network(on_background(move, b.images, network.spec.fill)) for b in batches]
        capsules = torch.cat([output.capsules for output in outputs])[rows, true_class]
        return torch.cat([output.scores for output in outputs]), capsules

    unmoved = respond("shift", 0)[1]
    response: dict[str, list[dict[str, Any]]] = {kind: [] for kind in movements}
    with track("Moving the input", sum(len(m.amounts) for m in movements.values())) as advance:
        for kind, movement in movements.items():
            for amount in movement.amounts:
                scores, capsules = respond(kind, amount)
                changes = capsules - unmoved  # [n,E]
                point = {
                    "amount": amount,
                    "accuracy": int(task.correct(Scored(scores, labels)).sum()) / len(labels),
                    "capsule_distance": float(changes.norm(dim=1).mean()),
                    "class": network.spec.classes[int(followed_class)],
                    "dimension_changes": changes[true_class == followed_class].mean(0).tolist(),
                }
                response[kind].append(point)
                advance(1)
    return response

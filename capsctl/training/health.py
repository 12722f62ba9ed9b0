"""Noticing a training that has gone wrong."""

import logging
import math
from collections import deque

import torch
from torch import nn

from capsctl.errors import RunError

log = logging.getLogger(__name__)

_PATIENT_STEPS = 300  # a healthy run has left chance behind by then
_SHORTEST_RUN_JUDGED = 20


def diverged(what: str, step: int) -> RunError:
    return RunError(
        f"{what} at step {step}, so training stopped and no checkpoint was touched. Likely causes: "
        "too high a train.lr or loss.reconstruction_weight, or runtime.precision=float16."
    )


def check_weights(model: nn.Module, step: int) -> None:
    tensors = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
        raise diverged("The weights are not finite", step)


class HealthCheck:
    """Warns once if the recent training batches look like a model that is not learning."""

    def __init__(self, chance: float, total_steps: int) -> None:
        self.chance = chance
        self.first_step = max(_SHORTEST_RUN_JUDGED, min(_PATIENT_STEPS, total_steps))
        self.recent: deque[dict[str, float]] = deque(maxlen=3)
        self.warned = False

    def observe(self, step: int, means: dict[str, float]) -> None:
        self.recent.append(means)
        if self.warned or step < self.first_step:
            return
        images = sum(window["images"] for window in self.recent)
        accuracy = sum(window["accuracy"] * window["images"] for window in self.recent) / images
        noise = math.sqrt(self.chance * (1 - self.chance) / images)
        if means["spread"] < 0.01:
            problem = "the class capsules have collapsed: every class gets the same score"
        elif accuracy < min(self.chance + 2 * noise, (1 + self.chance) / 2):
            problem = f"training accuracy is {accuracy:.1%}, no better than chance"
        else:
            return
        self.warned = True
        log.warning(f"At step {step} {problem}. Check the labels, or try another train.lr.")

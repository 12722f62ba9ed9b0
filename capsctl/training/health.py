"""Checks that notice a training which has diverged, or is not learning."""

import logging
from collections import deque

import torch
from torch import nn

from capsctl.data.split import Split
from capsctl.errors import RunError
from capsctl.tasks import Task

log = logging.getLogger(__name__)

_STEPS_BEFORE_JUDGING = 300  # a healthy run has left chance behind by then
_SHORTEST_RUN_JUDGED = 20


def diverged(what: str, step: int) -> RunError:
    """Make the error that ends a training whose numbers are no longer finite."""
    return RunError(
        f"{what} at step {step}, so training stopped and no checkpoint was touched. Likely causes: "
        "too high a train.lr or loss.reconstruction_weight, or runtime.precision=float16."
    )


def check_weights(model: nn.Module, step: int) -> None:
    """Stop before weights that are not finite can be saved."""
    tensors = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
        raise diverged("The weights are not finite", step)


class HealthCheck:
    """Warns once if the recent training batches look like a model that is not learning."""

    def __init__(self, task: Task, train: Split, total_steps: int) -> None:
        self.task, self.train = task, train
        self.first_step = max(_SHORTEST_RUN_JUDGED, min(_STEPS_BEFORE_JUDGING, total_steps))
        self.recent: deque[dict[str, float]] = deque(maxlen=3)
        self.warned = False

    def observe(self, step: int, means: dict[str, float]) -> None:
        """Take in one log line's means, with the number of "images" that they are of."""
        self.recent.append(means)
        if self.warned or step < self.first_step:
            return
        if problem := self.task.sign_of_trouble(self.recent, self.train):
            self.warned = True
            log.warning(f"At step {step} {problem}. Check the labels, or try another train.lr.")

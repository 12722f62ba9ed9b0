"""Validation, and the decisions that rest on it. Test data never comes here."""

import math
from dataclasses import dataclass, field

import torch

from capsctl.config.schema import TrainConfig
from capsctl.data.split import Split
from capsctl.metrics import Metric
from capsctl.models import Network
from capsctl.runtime.distributed import ProcessGroup
from capsctl.tasks.scoring import default_batch_size


def validate(network: Network, split: Split, processes: ProcessGroup) -> dict[str, float]:
    """Score each sample once, in one of the processes, and give the figures to log.

    What the task chooses on validation data, such as thresholds, goes into `network.spec`.
    """
    processes.copy_buffers_from_main_process(network)
    task = network.task
    validator = task.validator(network)
    own_indices = processes.share(torch.arange(len(split), device=split.keys.device))
    # A process without a share scores one sample, to have columns of the right shape to merge.
    part = split.select(own_indices if len(own_indices) else own_indices.new_zeros(1))
    for _ in validator.read(part, network.spec, default_batch_size(network.config)):
        pass
    validator.merge(processes, len(own_indices))
    figures = {task.validated_loss: validator.mean("loss"), "images": len(split)}
    if math.isfinite(figures[task.validated_loss]):
        network.spec = validator.tuned(network.spec)
        figures = validator.compute() | figures
    return {f"val_{name}": value for name, value in figures.items()}


@dataclass
class Selection:
    """Remembers the best validation so far: by the task's metric, and of equals, by the loss."""

    best_merit: float = -math.inf  # see `Metric.merit`
    best_loss: float = math.inf
    best_step: int = 0
    stale: int = 0  # validations since the metric last improved
    latest: dict[str, float] = field(default_factory=dict)  # the last validation's figures

    @property
    def has_best(self) -> bool:
        return self.best_merit > -math.inf

    def observe(
        self, figures: dict[str, float], metric: Metric | None, loss: str, step: int
    ) -> bool:
        """Take in what `validate` gave, and say whether it is the new best.

        `loss` names the task's loss among the figures. Without a `metric`, none is ever best.
        """
        self.latest = figures
        if metric is None:
            return False
        merit = metric.merit(figures[f"val_{metric.name}"])
        found_loss = figures[f"val_{loss}"]
        self.stale = 0 if merit > self.best_merit else self.stale + 1
        is_best = (merit, -found_loss) > (self.best_merit, -self.best_loss)
        if is_best:
            self.best_merit, self.best_loss, self.best_step = merit, found_loss, step
        return is_best

    def reason_to_stop(self, config: TrainConfig) -> str | None:
        """Say why training should end early, if it should."""
        target = config.target_accuracy
        if target is not None and self.latest.get("val_accuracy", 0) >= target:
            return f"validation accuracy reached train.target_accuracy={target}"
        if config.patience is not None and self.stale >= config.patience:
            return f"validation did not improve for train.patience={config.patience} checks"
        return None

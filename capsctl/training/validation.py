"""Validation, and the decisions that rest on it. Test data never comes here."""

import math
from dataclasses import dataclass

import torch

from capsctl.config.schema import TrainConfig
from capsctl.data.batches import plain_batches
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.runtime.distributed import Team
from capsctl.tasks import Scored, task_for
from capsctl.tasks.scoring import default_batch_size


@torch.no_grad()
def validate(network: Network, split: Split, team: Team) -> dict[str, float]:
    """Each image is scored once, by one of the processes. The task may tune `network.spec`."""
    team.copy_buffers_from_leader(network)
    task, rows = task_for(network.spec), []
    mine = team.share(torch.arange(len(split), device=split.labels.device))
    # A process without a share still needs tensors of the right shape.
    part = split.select(mine if len(mine) else mine.new_zeros(1))
    for batch in plain_batches(part, network.spec, default_batch_size(network.config)):
        rows.append((*task.observe(network, batch), batch.targets))
    scores, loss, labels = (team.join(torch.cat(c)[: len(mine)]) for c in zip(*rows, strict=True))
    scores, labels, loss = scores.cpu(), labels.cpu(), loss.cpu()
    figures = {task.validated_loss: float(loss.double().mean()), "images": len(loss)}
    if math.isfinite(figures[task.validated_loss]):
        network.spec = task.tuned(Scored(scores, labels))
        figures = task_for(network.spec).validation(Scored(scores, labels)) | figures
    return {f"val_{name}": value for name, value in figures.items()}


@dataclass
class Selection:
    """The best validation so far: the task's highest figure, then the lowest loss."""

    best_accuracy: float = -1.0
    best_loss: float = math.inf
    latest_accuracy: float = -1.0
    best_step: int = 0
    stale: int = 0  # validations since the accuracy last rose

    def observe(self, results: dict[str, float], figure: str | None, step: int) -> bool:
        """Whether this one is the new best."""
        self.latest_accuracy = results.get("val_accuracy", -1.0)
        if figure is None:
            return False
        accuracy = results[f"val_{figure}"]
        self.stale = 0 if accuracy > self.best_accuracy else self.stale + 1
        is_best = (accuracy, -results["val_class_loss"]) > (self.best_accuracy, -self.best_loss)
        if is_best:
            self.best_accuracy, self.best_loss = accuracy, results["val_class_loss"]
            self.best_step = step
        return is_best

    def reason_to_stop(self, config: TrainConfig) -> str | None:
        if config.target_accuracy is not None and self.latest_accuracy >= config.target_accuracy:
            return f"validation accuracy reached train.target_accuracy={config.target_accuracy}"
        if config.patience is not None and self.stale >= config.patience:
            return f"validation accuracy did not rise for train.patience={config.patience} checks"
        return None

"""Validation, and the decisions that rest on it. Test data never comes here."""

import math
from dataclasses import dataclass

import torch

from capsctl.config.schema import TrainConfig
from capsctl.data.batches import plain_batches
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.runtime.distributed import Team
from capsctl.tasks.scoring import default_batch_size, hits


@torch.no_grad()
def validate(network: Network, split: Split, team: Team) -> dict[str, float]:
    """Each image is scored once, by one of the processes."""
    team.copy_buffers_from_leader(network)
    device, classes = split.labels.device, len(network.spec.classes)
    mine = split.select(team.share(torch.arange(len(split), device=device)))
    sums = torch.zeros(3, classes, dtype=torch.float64)  # images, correct and loss of each class
    for batch in plain_batches(mine, network.spec.size, default_batch_size(network.config)):
        output = network(batch.images)
        loss = network.encoder.loss(output, batch.labels, 1.0)
        correct = hits(output.scores, batch.labels).all(1)
        measures = torch.stack([torch.ones_like(loss), correct.to(loss.dtype), loss])
        sums.index_add_(1, batch.labels[:, 0].cpu(), measures.cpu().double())
    images, correct, loss = team.sum(sums)
    return {
        "val_accuracy": float(correct.sum() / images.sum()),
        "val_balanced_accuracy": float((correct / images).nanmean()),
        "val_class_loss": float(loss.sum() / images.sum()),
        "val_images": int(images.sum()),
    }


@dataclass
class Selection:
    """The best validation so far: the highest accuracy, and of equals the lowest loss."""

    best_accuracy: float = -1.0
    best_loss: float = math.inf
    latest_accuracy: float = -1.0
    stale: int = 0  # validations since the accuracy last rose

    def observe(self, results: dict[str, float], balanced: bool) -> bool:
        """Whether this one is the new best."""
        self.latest_accuracy = results["val_accuracy"]
        accuracy = results["val_balanced_accuracy" if balanced else "val_accuracy"]
        self.stale = 0 if accuracy > self.best_accuracy else self.stale + 1
        is_best = (accuracy, -results["val_class_loss"]) > (self.best_accuracy, -self.best_loss)
        if is_best:
            self.best_accuracy, self.best_loss = accuracy, results["val_class_loss"]
        return is_best

    def reason_to_stop(self, config: TrainConfig) -> str | None:
        if config.target_accuracy is not None and self.latest_accuracy >= config.target_accuracy:
            return f"validation accuracy reached train.target_accuracy={config.target_accuracy}"
        if config.patience is not None and self.stale >= config.patience:
            return f"validation accuracy did not rise for train.patience={config.patience} checks"
        return None

"""How much of an image a decoder draws, beyond what its class alone would say."""

import torch
from torch.nn import functional as F

from capsctl.data.batches import Batch
from capsctl.models import Network, Output
from capsctl.tasks import task_for


class ExplainedVariance:
    """The share of the variance within a class: 1 is perfect, and 0 is the class's average.

    That average is a least-squares fit of the pixels to the labels, which also suits label sets.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.task = network, task_for(network.spec)
        self.count, self.error, self.squares = 0, 0.0, 0.0
        self.label_label = self.label_pixel = torch.zeros(())  # [J+1,J+1] and [J+1,pixels]

    def add(self, batch: Batch, output: Output) -> None:
        drawn = self.task.draw(self.network, output, batch.targets)
        shown = self.task.shown(batch.targets)
        if drawn.shape != batch.parts.shape:  # pairs from a file, whose objects are not known apart
            drawn, shown = drawn.sum(1, keepdim=True).clamp(max=1), shown.any(1, keepdim=True)
        pixels = batch.parts.flatten(0, 1).flatten(1).cpu().double()
        labels = F.pad(shown.flatten(0, 1).cpu().double(), (0, 1), value=1)
        self.count += len(pixels)
        self.error += float((drawn - batch.parts).square().sum())
        self.squares += float(pixels.square().sum())
        self.label_label = self.label_label + labels.T @ labels
        self.label_pixel = self.label_pixel + labels.T @ pixels

    def share(self) -> float | None:
        """None if no class has two different images."""
        averages = torch.linalg.pinv(self.label_label, hermitian=True) @ self.label_pixel
        within = self.squares - float((averages * self.label_pixel).sum())
        # An average lies closer to its own few images than to new ones.
        free = self.count - int(torch.linalg.matrix_rank(self.label_label, hermitian=True))
        if free < 1 or within <= 1e-9 * self.squares:
            return None
        return 1 - (self.error / self.count) / (within / free)

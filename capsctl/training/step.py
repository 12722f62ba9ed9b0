"""One optimisation step: batch, forward, backward, update. Nothing in it waits for the device."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from capsctl.data.kinds import kind_of
from capsctl.data.split import Batch, Split
from capsctl.models import Network
from capsctl.runtime.devices import Runtime
from capsctl.runtime.distributed import ProcessGroup
from capsctl.tasks import task_for
from capsctl.training.feed import Feed, Samples
from capsctl.training.optimizer import Optimizer

# With PyTorch's own random numbers, dropout is the same compiled or not, and can be checked.
_COMPILING: dict[str, Any] = {"dynamic": False, "options": {"fallback_random": True}}


class Objective(nn.Module):
    """Gives the sums over a batch of what a step reports. `measures` names them, the loss first."""

    weights: Tensor | None
    compiled_sums: Callable[..., Any]  # `TrainingStep.compile` sets it

    def __init__(self, network: Network, weights: Tensor | None = None) -> None:
        super().__init__()
        self.network = network
        # Without tuned thresholds, so that a resumed run logs the same accuracy.
        self.task = task_for(network.spec.untuned())
        self.register_buffer("weights", weights)
        self.measures = (*self.task.measures(network), "images")

    def sums(self, batch: Batch, progress: Tensor) -> Tensor:
        """Run the network on a batch, and sum each measure over its samples."""
        found = list(self.task.losses(self.network, batch, progress, self.weights).values())
        return torch.stack([*found, torch.ones_like(found[0])], dim=1).sum(0)

    def forward(self, batch: Batch, progress: Tensor, compiled: bool = False) -> Tensor:
        return self.compiled_sums(batch, progress) if compiled else self.sums(batch, progress)


class TrainingStep:
    """Trains a network on one batch of a split, at each call."""

    def __init__(
        self, network: Network, split: Split, runtime: Runtime, processes: ProcessGroup
    ) -> None:
        self.network, self.split, self.runtime, self.processes = network, split, runtime, processes
        config = self.config = network.config
        self.feed, self.kind = Feed(split), kind_of(network.spec)
        self.optimizer = Optimizer(network, config.train, runtime)
        self.scaler = torch.amp.GradScaler(
            runtime.device.type, enabled=runtime.dtype == torch.float16
        )
        self.progress = torch.zeros((), device=runtime.device)
        self.augmenting = True
        self.compiled_size: int | None = None  # other sizes would each be compiled again

        weights = None
        if config.data.balance == "weights":
            weights = network.task.balancing_weights(split)
        self.objective = Objective(network, weights)
        self.measures = self.objective.measures
        self.shared: DistributedDataParallel | None = None
        if processes.size > 1:
            staged = config.model.is_staged  # its backbone has no gradients at first
            self.shared = DistributedDataParallel(self.objective, find_unused_parameters=staged)

    def set_schedule(self, lr: float, progress: float) -> None:
        """Set the next step's learning rate, and its place in the training from 0 to 1."""
        self.optimizer.set_lr(lr)
        self.progress.fill_(progress)

    def compile(self, size: int | None) -> None:
        """Have augmentation, forward pass and loss compiled for this many samples, or for none."""
        self.compiled_size = size
        if size is not None:
            self._compiled_batch = torch.compile(self.make_batch, **_COMPILING)
            self.objective.compiled_sums = torch.compile(self.objective.sums, **_COMPILING)

    def make_batch(self, samples: Samples) -> Batch:
        """Turn stored samples into what the network sees."""
        stored, targets = self.split.scene(*samples)
        if not self.augmenting:
            return self.kind.batch(stored, targets)
        return self.kind.augmented_batch(stored, targets, samples.keys, self.config.data.augment)

    def measure(self, samples: Samples, objective: nn.Module) -> Tensor:
        """Run the forward pass, and return the sums of `measures`."""
        compiled = len(samples.keys) == self.compiled_size
        batch = self._compiled_batch(samples) if compiled else self.make_batch(samples)
        with self.runtime.autocast():
            return objective(batch, self.progress, compiled)

    def pieces_of(self, samples: Samples) -> list[Samples]:
        """Cut a batch into the `train.accumulate` pieces that go through the network in turn."""
        return samples.pieces(min(self.config.train.accumulate, len(samples.keys)))

    def learn(self, samples: Samples, scale: float) -> Tensor:
        """Update the weights by the samples' summed loss times `scale`. Returns their sums."""
        self.network.zero_grad()
        pieces, total = self.pieces_of(samples), None
        for piece in pieces:
            # Processes exchange their gradients only after the last piece.
            is_last = piece is pieces[-1]
            with nullcontext() if is_last or self.shared is None else self.shared.no_sync():
                sums = self.measure(piece, self.shared or self.objective)
                self.scaler.scale(sums[0] * scale).backward()
            total = sums.detach() if total is None else total + sums.detach()
        for optimizer in self.optimizer.parts:
            self.scaler.step(optimizer)
        self.scaler.update()
        assert total is not None
        return total

    def __call__(self, indices: Tensor, keys: Tensor) -> Tensor:
        """Train on the global batch of these samples, and return the sums of its `measures`."""
        own_indices, own_keys = self.processes.share(indices), self.processes.share(keys)
        if len(own_indices) == 0:  # a process without samples must still join the exchange
            return self.processes.sum(0 * self.learn(self.feed(indices[:1], keys[:1]), scale=0))
        # Divided by the global size, as DistributedDataParallel then averages over the processes.
        scale = self.processes.size / len(indices)
        return self.processes.sum(self.learn(self.feed(own_indices, own_keys), scale))

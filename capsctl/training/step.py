"""One optimisation step: batch, forward, backward, update. Nothing in it waits for the device."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from capsctl.data.batches import Batch, plain_batch, training_batch
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.runtime.devices import Runtime
from capsctl.runtime.distributed import Team
from capsctl.tasks import task_for
from capsctl.training.optimizer import Optimizer


class Objective(nn.Module):
    """A batch -> each image's `measures`, [B,len(measures)]."""

    weights: Tensor | None

    def __init__(self, network: Network, weights: Tensor | None = None) -> None:
        super().__init__()
        self.network = network
        # Without tuned thresholds, so that a resumed run logs the same accuracy.
        self.task = task_for(network.spec.untuned())
        self.register_buffer("weights", weights)
        self.measures = (*self.task.measures(network), "images")

    def forward(self, batch: Batch, progress: Tensor) -> Tensor:
        found = self.task.measure(self.network, batch, progress, self.weights)
        return torch.stack([*found, torch.ones_like(found[0])], dim=1)


class TrainingStep:
    def __init__(self, network: Network, split: Split, runtime: Runtime, team: Team) -> None:
        self.network, self.split, self.runtime, self.team = network, split, runtime, team
        config = self.config = network.config
        self.optimizer = Optimizer(network, config.train, runtime)
        self.scaler = torch.amp.GradScaler(
            runtime.device.type, enabled=runtime.dtype == torch.float16
        )
        self.progress = torch.zeros((), device=runtime.device)
        self.augmenting = True
        weights = None
        if config.data.balance == "weights":
            weights = task_for(network.spec).class_weights(split)
        objective = Objective(network, weights)
        self.measures = objective.measures
        self.objective: nn.Module = objective
        if team.size > 1:
            staged = config.model.is_staged  # its backbone has no gradients at first
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=staged)

    def set_schedule(self, lr: float, progress: float) -> None:
        self.optimizer.set_lr(lr)
        self.progress.fill_(progress)

    def _batch(self, indices: Tensor, keys: Tensor) -> Batch:
        spec, augment = self.network.spec, self.config.data.augment
        if not self.augmenting:
            return plain_batch(self.split, indices, spec)
        return training_batch(self.split, indices, keys, augment, spec)

    def __call__(self, indices: Tensor, keys: Tensor) -> Tensor:
        """Train on the global batch of these samples. Gives the sums of its `measures`."""
        mine = self.team.share(indices), self.team.share(keys)
        # A process without samples must still join the exchange of gradients.
        counts = float(len(mine[0]) > 0)
        mine = mine if counts else (indices[:1], keys[:1])
        pieces = min(self.config.train.accumulate, len(mine[0]))
        # Divided by the global size; DistributedDataParallel then averages over the processes.
        scale = counts * self.team.size / len(indices)

        self.network.zero_grad()
        sums = torch.zeros(len(self.measures), device=self.runtime.device)
        for number, piece in enumerate(zip(*(t.tensor_split(pieces) for t in mine), strict=True)):
            batch = self._batch(*piece)
            quiet = number < pieces - 1 and self.team.size > 1
            with self.objective.no_sync() if quiet else nullcontext():  # type: ignore[operator]
                with self.runtime.autocast():
                    measures = self.objective(batch, self.progress).sum(0)
                self.scaler.scale(measures[0] * scale).backward()
            sums += measures.detach() * counts
        for optimizer in self.optimizer.parts:
            self.scaler.step(optimizer)
        self.scaler.update()
        return self.team.sum(sums)

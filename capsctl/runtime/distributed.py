"""Training in several processes at once, as `torchrun` starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from capsctl.errors import RunError, first_line


@dataclass(frozen=True)
class ProcessGroup:
    """The process group of a training, as this process sees it.

    A training without `torchrun` is a group of one, in which no method needs to communicate.
    """

    rank: int = 0
    size: int = 1
    host_group: Any = None  # a gloo group for values on the CPU, so that they never wait for a GPU

    @property
    def is_main_process(self) -> bool:
        """Say whether this is the process of rank 0, which alone writes the run's files."""
        return self.rank == 0

    def share(self, tensor: Tensor) -> Tensor:
        """Return this process's part of a batch, which may be empty."""
        return tensor.tensor_split(self.size)[self.rank]

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up the tensor over all processes, in place, and return it."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self.host_group if tensor.is_cpu else None)
        return tensor

    def join(self, part: Tensor) -> Tensor:
        """Return every process's `part`, concatenated in the order of rank, on the CPU."""
        if self.size == 1:
            return part.cpu()
        parts: list[Any] = [None] * self.size
        dist.all_gather_object(parts, part.cpu(), group=self.host_group)
        return torch.cat(parts)

    def largest(self, value: int) -> int:
        """Return the largest `value` that any process passed."""
        if self.size == 1:
            return value
        tensor = torch.tensor(value)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self.host_group)
        return int(tensor)

    def copy_buffers_from_main_process(self, model: nn.Module) -> None:
        """Give every process rank 0's buffers, such as the running statistics of batch norm."""
        if self.size > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, src=0)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Connect to the other processes that `torchrun` started, for the length of the block."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup()
        return
    use_nccl = device.type == "cuda" and dist.is_nccl_available()  # Windows has no NCCL
    dist.init_process_group("nccl" if use_nccl else "gloo")
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise RunError(
                f"Lost touch with another process: {first_line(error)}. "
                "Go on from the last checkpoint with --resume."
            ) from error
        raise
    dist.destroy_process_group()  # not after an error, when it could wait for a dead process

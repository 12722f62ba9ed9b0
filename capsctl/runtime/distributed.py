"""The processes that `torchrun` started. Alone, every method is a no-op."""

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
class Team:
    rank: int = 0
    size: int = 1
    host_group: Any = None  # gloo, so that flags never wait for a GPU

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def share(self, tensor: Tensor) -> Tensor:
        """This process's part of a batch. It may be empty."""
        return tensor.tensor_split(self.size)[self.rank]

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor, group=self.host_group if tensor.is_cpu else None)
        return tensor

    def join(self, part: Tensor) -> Tensor:
        """Every process's part, end to end, on the CPU."""
        if self.size == 1:
            return part.cpu()
        parts: list[Any] = [None] * self.size
        dist.all_gather_object(parts, part.cpu(), group=self.host_group)
        return torch.cat(parts)

    def largest(self, value: int) -> int:
        if self.size == 1:
            return value
        tensor = torch.tensor(value)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, group=self.host_group)
        return int(tensor)

    def copy_buffers_from_leader(self, model: nn.Module) -> None:
        for buffer in model.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)


@contextmanager
def join_team(device: torch.device) -> Iterator[Team]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team()
        return
    # Windows has no NCCL.
    dist.init_process_group(
        "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    )
    try:
        yield Team(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise RunError(
                f"Lost touch with another process: {first_line(error)}. "
                "Go on from the last checkpoint with --resume."
            ) from error
        raise
    dist.destroy_process_group()  # not after an error, when it could wait for a dead process

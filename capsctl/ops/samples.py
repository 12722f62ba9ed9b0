"""One record for each operation that has tuned kernels: how to call it, and on what.

`capsctl doctor`, the tests and `benchmarks/kernels.py` all compare the kernels with the reference
on these samples, so a new kernel needs no list of its own.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from capsctl.ops import templates
from capsctl.ops.backends.table import planning
from capsctl.ops.convolution import batch_norm, conv2d
from capsctl.ops.em_routing import Windows, em_routing, make_windows
from capsctl.ops.kernels import Policy
from capsctl.ops.routing import dynamic_routing, votes_for
from capsctl.ops.vectors import squash

Shapes = tuple[tuple[int, ...], ...]

# Relative to the length of the reference's result, in float32.
_TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}


class Operation(NamedTuple):
    """An operation as a function of random tensors and `kernels`, with those tensors' shapes."""

    name: str
    run: Callable[..., Tensor]
    small: Shapes  # awkward sizes, which fill no block or vector
    real: Shapes  # as in one of the presets, for timing


def _sums_of_votes(u: Tensor, weight: Tensor, kernels: Policy) -> Tensor:
    votes = votes_for(u, weight, kernels)
    return votes.weighted_sum(votes.agreement(squash(votes.sum())).softmax(1))


def _em(
    poses: Tensor, activations: Tensor, weight: Tensor, betas: Tensor, kernels: Policy
) -> Tensor:
    """Route 3x3 windows of a grid of four rows."""
    types = len(weight) // 9
    grid = (4, poses.shape[1] // (4 * types))
    windows = Windows(*(part.to(poses.device) for part in make_windows(grid, types, (3, 3), 1)))
    routed = em_routing(
        poses, activations.sigmoid(), weight, betas, betas, windows, kernels=kernels
    )
    return routed.poses


def _templates(*tensors: Tensor, kernels: Policy) -> Tensor:
    """Score a ramp of grey that is three times as high as a template, and twice as wide."""
    layers = templates.Layers(*tensors)._replace(presence=tensors[3].sigmoid())
    count, _, height, width = layers.means.shape
    pictures = torch.linspace(0, 1, count * 6 * height * width, device=layers.means.device)
    pictures = pictures.view(count, 3 * height, 2 * width)
    return templates.log_likelihood(layers, pictures, 0.5, kernels=kernels)


_CHILDREN = {"small": ((9, 67, 8), (67, 7, 8, 16)), "real": ((128, 1152, 8), (1152, 10, 8, 16))}

OPERATIONS = (
    Operation(
        "first convolution",
        partial(conv2d, relu=True),
        small=((3, 1, 15, 12), (6, 1, 5, 5), (6,)),
        real=((128, 1, 28, 28), (256, 1, 9, 9), (256,)),
    ),
    Operation(
        "strided convolution",
        partial(conv2d, stride=2),
        small=((3, 9, 20, 23), (5, 9, 9, 9)),
        real=((128, 256, 20, 20), (256, 256, 9, 9)),
    ),
    Operation("dynamic routing", dynamic_routing, **_CHILDREN),
    Operation("sums of votes", _sums_of_votes, **_CHILDREN),
    Operation(
        "EM routing",
        _em,
        small=((2, 40, 4, 4), (2, 40), (18, 3, 4, 4), (3,)),
        real=((64, 576, 4, 4), (64, 576), (144, 16, 4, 4), (16,)),
    ),
    Operation(
        "batch norm",
        partial(batch_norm, relu=True),
        small=((3, 9, 7, 5), (9,), (9,)),
        real=((100, 128, 28, 28), (128,), (128,)),
    ),
    Operation(
        "templates",
        _templates,
        small=((2, 3, 4, 5), (2, 3, 4, 5), (2, 3, 6), (2, 3), (2, 2)),
        real=((128, 40, 11, 11), (128, 40, 11, 11), (128, 40, 6), (128, 40), (128, 2)),
    ),
)


class Case(NamedTuple):
    """One tuned kernel, with the operation and the settings that make the table choose it."""

    kernel: str
    operation: Operation
    policy: Policy
    device: torch.device
    dtype: torch.dtype  # of autocast, unless it is float32

    @property
    def tolerance(self) -> float:
        """Give the largest relative difference from the reference that rounding explains."""
        return _TOLERANCES[self.dtype]

    def inputs(self, shapes: Shapes) -> list[Tensor]:
        """Draw the same tensors each time, with values that the case's precision holds exactly."""
        generator = torch.Generator().manual_seed(0)
        drawn = [0.3 * torch.randn(shape, generator=generator) for shape in shapes]
        return [values.to(self.dtype).to(self.device).float().requires_grad_() for values in drawn]

    def results(self, inputs: list[Tensor], policy: Policy) -> list[Tensor]:
        """Return the operation's output and all of its gradients, in the case's precision."""
        is_half = self.dtype != torch.float32
        with torch.autocast(self.device.type, self.dtype if is_half else None, enabled=is_half):
            output = self.operation.run(*inputs, kernels=policy).float()
        slopes = torch.arange(output.numel(), device=self.device).view(output.shape).cos()
        return [output.detach(), *torch.autograd.grad(output, inputs, slopes)]

    def error(self) -> float:
        """Return how far the kernel is from the reference in float32, on the small sample."""
        inputs = self.inputs(self.operation.small)
        expected = self._replace(dtype=torch.float32).results(inputs, Policy("reference"))
        return difference(self.results(inputs, self.policy), expected)


def cases(device: torch.device, half: torch.dtype = torch.bfloat16) -> Iterator[Case]:
    """Give a case for each tuned kernel that can run on a device. Triton's run in `half`."""
    settings = [
        (Policy("tuned", compiled=False), torch.float32),
        (Policy("tuned"), torch.float32),
        (Policy("tuned", triton=True), half),
    ]
    seen = set()
    for policy, dtype in settings:
        for operation in OPERATIONS:
            with planning(device, autocast=dtype != torch.float32) as chosen:
                blanks = [torch.empty(shape, device="meta") for shape in operation.small]
                operation.run(*blanks, kernels=policy)
            if chosen and chosen[0] not in seen:
                seen.add(chosen[0])
                yield Case(chosen[0], operation, policy, device, dtype)


def difference(ours: list[Tensor], expected: list[Tensor]) -> float:
    """Return the largest distance between a pair, relative to the expected one's length."""
    pairs = zip(ours, expected, strict=True)
    return float(torch.stack([(a - b).norm() / b.norm().clamp_min(1e-20) for a, b in pairs]).max())

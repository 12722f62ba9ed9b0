"""The variants of a training step, and the trial that shows whether one is right and how fast.

Triton and `torch.compile` depend on the driver, the card and the compiler, so neither is trusted
until it has given the right gradients for the run's own network and batch.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from capsctl.nn import set_kernels
from capsctl.ops.kernels import Policy
from capsctl.runtime.devices import Runtime
from capsctl.training.feed import Samples
from capsctl.training.graph import capture_cuda_graph, reason_for_no_graph
from capsctl.training.step import TrainingStep

# A variant's gradient may be this much further from float32's than the factored variant's is...
_TIMES_THE_ROUNDING = 3
# ...plus these shares of its own length, and of the length of all the gradients together.
_SHARE_OF_OWN, _SHARE_OF_ALL = 0.03, 1e-3
_ROUNDS, _STEPS_A_ROUND = 3, 5


class Variant(NamedTuple):
    """One way to compute a step. All give the same result but for rounding."""

    kernels: Literal["plain", "factored", "Triton"] = "factored"
    compiled: bool = False

    def __str__(self) -> str:
        return f"{self.kernels} compiled" if self.compiled else self.kernels

    def policy(self, runtime: Runtime) -> Policy:
        """Return the choice of kernels that the network's layers get."""
        if self.kernels == "plain":
            return Policy("reference")
        return runtime.policy._replace(triton=self.kernels == "Triton")


class Trial:
    """Checks and times variants on one piece of a batch, without changing the network."""

    def __init__(self, step: TrainingStep, samples: Samples) -> None:
        self.step, self.samples = step, samples
        self.weights = {n: w for n, w in step.network.named_parameters() if w.requires_grad}
        self._expected: dict[str, Tensor] = {}
        self._allowed: dict[str, float] = {}

    def select(self, variant: Variant) -> None:
        """Make the step use this variant from now on."""
        set_kernels(self.step.network, variant.policy(self.step.runtime))
        self.step.compile(len(self.samples.keys) if variant.compiled else None)

    def check(self, variant: Variant) -> None:
        """Raise ValueError if a gradient is further from float32's than rounding explains.

        No fixed tolerance would do: pooling picks other winners in half precision, so some
        networks' gradients move by a tenth, and others' by a thousandth.
        """
        if variant == Variant():
            return
        if not self._expected:
            self._measure_rounding()
        self.select(variant)
        for name, distance in self._distances().items():
            if not distance <= self._allowed[name]:  # written so, as it may be NaN
                error = distance / max(float(self._expected[name].norm()), 1e-20)
                raise ValueError(f"it differs from PyTorch in {name}, by {error:.1e}")

    def seconds(self, variant: Variant) -> float:
        """Time a forward and backward pass on CUDA, in a graph if the training will have one."""
        self.select(variant)
        work: Callable[[], Tensor] = self._loss_after_backward
        if reason_for_no_graph(self.step) is None:
            with suppress(RuntimeError):  # the training will say why it has no graph
                work = capture_cuda_graph(work)
        work()
        rounds = []
        for _ in range(_ROUNDS):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_STEPS_A_ROUND):
                work()
            torch.cuda.synchronize()
            rounds.append((time.perf_counter() - start) / _STEPS_A_ROUND)
        return min(rounds)

    def _loss_after_backward(self) -> Tensor:
        return self._gradients(self.step.measure(self.samples, self.step.objective))["the loss"]

    def _gradients(self, sums: Tensor) -> dict[str, Tensor]:
        """Return the loss and each weight's gradient, which no other process is told of."""
        found = torch.autograd.grad(sums[0], list(self.weights.values()), allow_unused=True)
        pairs = zip(self.weights, found, strict=True)
        gradients = {f"the gradient of {name}": grad for name, grad in pairs if grad is not None}
        return {"the loss": sums[0].detach()} | gradients

    def _distances(self) -> dict[str, float]:
        """Return how far the selected variant's loss and gradients are from float32's."""
        torch.manual_seed(0)
        found = self._gradients(self.step.measure(self.samples, self.step.objective))
        return {name: float((found[name] - right).norm()) for name, right in self._expected.items()}

    def _measure_rounding(self) -> None:
        """Find float32's gradients, and how far from them each of a variant's may lie."""
        self.select(Variant())
        torch.manual_seed(0)
        batch = self.step.make_batch(self.samples)
        self._expected = self._gradients(self.step.objective(batch, self.step.progress))
        lengths = {name: float(right.norm()) for name, right in self._expected.items()}
        floor = _SHARE_OF_ALL * max(lengths[name] for name in lengths if name != "the loss")
        self._allowed = {
            name: _TIMES_THE_ROUNDING * rounding + _SHARE_OF_OWN * lengths[name] + floor
            for name, rounding in self._distances().items()
        }

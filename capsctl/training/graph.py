"""The two GPU techniques that depend on the driver and the card: Triton routing and a CUDA graph.

Each is taken only if it gives the plain path's numbers on this device. Otherwise training warns
and goes on without it.
"""

import copy
import importlib.util
import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn

from capsctl.errors import RunError, first_line
from capsctl.nn import RoutedCapsules
from capsctl.ops.routing import RoutingPass
from capsctl.training.step import TrainingStep

log = logging.getLogger(__name__)

Step = Callable[[Tensor, Tensor], Tensor]
Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]

_ROUTING_TOLERANCE = 1e-3
_GRAPH_TOLERANCE = 0.1  # two half-precision steps differ a little; a broken capture, entirely


def accelerate(step: TrainingStep, indices: Tensor, keys: Tensor) -> tuple[Step, list[str]]:
    """The step to run, and the techniques in use. `indices` and `keys` are of a full batch."""
    runtime = step.runtime
    used: list[str] = []
    if runtime.device.type != "cuda" or not runtime.tuned:
        return step, used
    if runtime.config.triton and not runtime.config.deterministic and _try_triton(step.network):
        used.append("Triton routing")
    # A graph cannot hold an exchange between processes, or a copy from the host's memory.
    if runtime.config.cuda_graph and step.team.size == 1 and step.split.images.is_cuda:
        graphed = try_graph(step, indices, keys, capture_cuda_graph)
        if graphed is not None:
            return graphed, [*used, "CUDA graph"]
    return step, used


def _difference(ours: list[Tensor], expected: list[Tensor]) -> float:
    """The largest relative difference in norm."""
    pairs = zip(ours, expected, strict=True)
    return float(torch.stack([(a - b).norm() / b.norm().clamp_min(1e-20) for a, b in pairs]).max())


def _try_triton(network: nn.Module) -> bool:
    if importlib.util.find_spec("triton") is None:
        return False

    def triton_pass(
        u: Tensor, weight: Tensor, a: Tensor, priors: Tensor | None, spare: bool
    ) -> Tensor:
        from capsctl.ops.backends.routing_triton import (
            routing_pass,  # a broken Triton fails in the check
        )

        return routing_pass(u, weight, a, priors, spare)

    return try_routing_pass(network, triton_pass)


def try_routing_pass(network: nn.Module, candidate: RoutingPass) -> bool:
    """Give every routed layer this kernel, if its outputs and gradients agree on all of them."""
    layers = [layer for layer in network.modules() if isinstance(layer, RoutedCapsules)]
    try:
        for layer in layers:
            trial = copy.deepcopy(layer)
            trial.kernels = "tuned"
            u = torch.randn(
                16, layer.in_capsules, layer.weight.shape[2], device=layer.weight.device
            )
            results = []
            for trial.routing_pass in (candidate, layer.routing_pass):
                v = trial(u.requires_grad_())
                results.append(
                    [v.detach(), *torch.autograd.grad(v.sum(), [u, *trial.parameters()])]
                )
            if not (difference := _difference(*results)) <= _ROUTING_TOLERANCE:
                raise ValueError(f"it differs from PyTorch by {difference:.1e}")
    except Exception as error:  # compilers and drivers fail in many ways
        log.warning(f"Not using Triton routing: {first_line(error)}.")
        return False
    for layer in layers:
        layer.routing_pass = candidate
    return bool(layers)


def capture_cuda_graph(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    side = torch.cuda.Stream()  # a capture needs its lazy set-up done first, on another stream
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            work()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    try:
        # The outer context puts the stream back, which a failed capture does not.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
            result = work()
    except Exception as error:
        _require_usable_device(error)
        raise

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _require_usable_device(cause: Exception) -> None:
    """A failed capture can leave the random generator stuck in it, with no way back."""
    try:
        torch.rand(1, device="cuda")
    except RuntimeError as error:
        raise RunError(
            f"Capturing a CUDA graph failed: {first_line(cause)}. Set runtime.cuda_graph=false."
        ) from error


class GraphedStep:
    """Replays a captured step on new indices. An epoch's short last batch runs plainly."""

    def __init__(self, step: TrainingStep, indices: Tensor, keys: Tensor, capture: Capture) -> None:
        self.step, self.indices, self.keys = step, indices.clone(), keys.clone()
        self.replay = capture(lambda: step(self.indices, self.keys))

    def __call__(self, indices: Tensor, keys: Tensor) -> Tensor:
        if len(indices) != len(self.indices):
            return self.step(indices, keys)
        self.indices.copy_(indices)
        self.keys.copy_(keys)
        return self.replay().clone()  # the next replay overwrites it


def try_graph(
    step: TrainingStep, indices: Tensor, keys: Tensor, capture: Capture
) -> GraphedStep | None:
    """Capture the step, and check it on another batch at another rate. Training is undisturbed."""
    state = [*step.network.state_dict().values(), *step.optimizer.state_dict().values()]
    saved, scaler = [tensor.clone() for tensor in state], step.scaler.state_dict()

    def restore() -> None:  # in place, as the graph holds these addresses
        torch._foreach_copy_(state, saved)
        step.scaler.load_state_dict(scaler)

    def outcome(run: Step) -> list[Tensor]:
        restore()
        torch.manual_seed(0)
        step.set_schedule(lr=1e-3, progress=0.5)
        loss = run((indices + 1) % len(step.split), keys + 1)[0]
        moved = torch.stack(
            [(new - old).float().norm() for new, old in zip(state, saved, strict=True)]
        )
        weights = len(step.network.state_dict())
        return [loss, moved[:weights], moved[weights:]]

    try:
        step.set_schedule(lr=0, progress=0)
        graphed = GraphedStep(step, indices, keys, capture)
        if not (difference := _difference(outcome(graphed), outcome(step))) <= _GRAPH_TOLERANCE:
            raise ValueError(f"it differs from the plain step by {difference:.1e}")
    except RunError:
        raise
    except Exception as error:  # capture fails in many ways
        log.warning(f"Not using a CUDA graph: {first_line(error)}.")
        return None
    finally:
        restore()
    return graphed

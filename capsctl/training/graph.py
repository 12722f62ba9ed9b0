"""The training step as a CUDA graph, taken only if it gives the plain step's numbers."""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from capsctl.errors import RunError, first_line
from capsctl.ops.backends.triton_check import difference
from capsctl.training.step import TrainingStep

log = logging.getLogger(__name__)

Step = Callable[[Tensor, Tensor], Tensor]
Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]

# Two half-precision steps differ a little, and a broken capture by 1 or more. Adam blows the
# rounding of a gradient near zero up to a whole step, so the weights get more room.
_TOLERANCES = {"loss": 0.1, "gradients": 0.1, "weights": 0.5, "statistics": 0.1}


def accelerate(step: TrainingStep, indices: Tensor, keys: Tensor) -> "GraphedStep | None":
    """`indices` and `keys` are of a full batch."""
    # A graph cannot hold an exchange between processes, a copy from the host's memory, or stages.
    can = step.team.size == 1 and step.split.images.is_cuda and not step.config.model.is_staged
    if can and step.runtime.tuned and step.runtime.config.cuda_graph:
        return try_graph(step, indices, keys, capture_cuda_graph)
    return None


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
    moments = step.optimizer.state_dict()
    parts: dict[str, list[Tensor]] = {
        "weights": [weight.detach() for weight in step.network.parameters()],
        "gradients": [t for name, t in moments.items() if name.endswith(("exp_avg", "momentum"))],
        "statistics": [t for t in step.network.buffers() if t.is_floating_point()],
    }
    state = [*step.network.state_dict().values(), *moments.values()]
    saved, scaler = [tensor.clone() for tensor in state], step.scaler.state_dict()
    # Only a few images, so that its gradient is far from that of the captured batch.
    few = torch.arange(len(indices), device=indices.device) % max(2, len(indices) // 4)
    other = (indices[few] + 1) % len(step.split)

    def restore() -> None:  # in place, as the graph holds these addresses
        torch._foreach_copy_(state, saved)
        step.scaler.load_state_dict(scaler)

    def snapshot() -> dict[str, Tensor]:
        return {name: torch.cat([t.flatten() for t in ts]) for name, ts in parts.items() if ts}

    def outcome(run: Step) -> dict[str, Tensor]:
        restore()
        torch.manual_seed(0)
        step.set_schedule(lr=1e-3, progress=0.5)
        before, loss = snapshot(), run(other, keys + 1)[0]
        return {"loss": loss} | {name: after - before[name] for name, after in snapshot().items()}

    try:
        step.set_schedule(lr=0, progress=0)
        graphed = GraphedStep(step, indices, keys, capture)
        found, expected = outcome(graphed), outcome(step)
        for name in found:
            if not (error := difference([found[name]], [expected[name]])) <= _TOLERANCES[name]:
                raise ValueError(f"it differs from the plain step in the {name}, by {error:.1e}")
    except RunError:
        raise
    except Exception as error:  # capture fails in many ways
        log.warning(f"Not using a CUDA graph: {first_line(error)}.")
        return None
    finally:
        restore()
    return graphed

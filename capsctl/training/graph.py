"""The training step as a CUDA graph, which launches all of its kernels at once.

A graph is taken only if it gives the numbers that the step gives without one.
"""

import logging
from collections.abc import Callable

import torch
from torch import Tensor

from capsctl.errors import RunError, first_line
from capsctl.ops.samples import difference
from capsctl.training.step import TrainingStep

log = logging.getLogger(__name__)

Step = Callable[[Tensor, Tensor], Tensor]
Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]

# Two half-precision steps differ a little, and a broken capture by 1 or more. Adam blows the
# rounding of a gradient near zero up to a whole step, so the weights get more room.
_TOLERANCES = {"loss": 0.1, "gradients": 0.1, "weights": 0.5, "statistics": 0.1}
_WARM_UP_STEPS = 3


def reason_for_no_graph(step: TrainingStep) -> str | None:
    """Say why a step on CUDA will not be captured, or return None if it will."""
    if not step.runtime.tuned:
        return "runtime.kernels=reference"
    if not step.runtime.config.cuda_graph:
        return "runtime.cuda_graph=false"
    if step.processes.size > 1:
        return "it cannot hold an exchange between processes"
    return None


def capture_cuda_graph(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Record `work`, and return what replays it. Each replay answers in the same tensor."""
    side = torch.cuda.Stream()  # a capture needs its lazy set-up done first, on another stream
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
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
    """Stop if a failed capture has left the random generator stuck in it, with no way back."""
    try:
        torch.rand(1, device="cuda")
    except RuntimeError as error:
        raise RunError(
            f"Capturing a CUDA graph failed: {first_line(cause)}. Set runtime.cuda_graph=false."
        ) from error


class GraphedStep:
    """Replays a step that was captured on one fixed batch, which it refills each time.

    An epoch's short last batch does not fit, and runs without the graph.
    """

    def __init__(self, step: TrainingStep, indices: Tensor, keys: Tensor, capture: Capture) -> None:
        self.step, self.samples = step, step.feed(indices, keys.clone())
        self.replay = capture(lambda: step.learn(self.samples, 1 / len(indices)))

    def __call__(self, indices: Tensor, keys: Tensor) -> Tensor:
        if len(indices) != len(self.samples.keys):
            return self.step(indices, keys)
        self.step.feed.fill(self.samples, indices, keys)
        return self.replay().clone()  # the next replay overwrites it


def try_graph(
    step: TrainingStep, indices: Tensor, keys: Tensor, capture: Capture = capture_cuda_graph
) -> GraphedStep | None:
    """Capture the step on a full batch, and check it on another batch at another learning rate.

    Gives None, with a warning, if either fails. The weights and the optimiser are left unchanged.
    """
    moments = step.optimizer.state_dict()
    watched: dict[str, list[Tensor]] = {
        "weights": [weight.detach() for weight in step.network.parameters()],
        "gradients": [t for name, t in moments.items() if name.endswith(("exp_avg", "momentum"))],
        "statistics": [t for t in step.network.buffers() if t.is_floating_point()],
    }
    state = [*step.network.state_dict().values(), *moments.values()]
    saved, scaler = [tensor.clone() for tensor in state], step.scaler.state_dict()
    # Only a few images, so that its gradient is far from that of the captured batch.
    few = torch.arange(len(indices), device=indices.device) % max(2, len(indices) // 4)
    other_indices = (indices[few] + 1) % len(step.split)

    def restore() -> None:
        """Put the state back in place, as the graph holds its addresses."""
        torch._foreach_copy_(state, saved)
        step.scaler.load_state_dict(scaler)

    def snapshot() -> dict[str, Tensor]:
        groups = {name: tensors for name, tensors in watched.items() if tensors}
        return {name: torch.cat([t.flatten() for t in group]) for name, group in groups.items()}

    def changes_by(run: Step) -> dict[str, Tensor]:
        restore()
        torch.manual_seed(0)
        step.set_schedule(lr=1e-3, progress=0.5)
        before = snapshot()
        loss = run(other_indices, keys + 1)[0]
        return {"loss": loss} | {name: after - before[name] for name, after in snapshot().items()}

    try:
        step.set_schedule(lr=0, progress=0)
        graphed = GraphedStep(step, indices, keys, capture)
        found, expected = changes_by(graphed), changes_by(step)
        for name in found:
            error = difference([found[name]], [expected[name]])
            if not error <= _TOLERANCES[name]:  # written so, as it may be NaN
                raise ValueError(f"it differs from the plain step in the {name}, by {error:.1e}")
    except RunError:
        raise
    except Exception as error:  # capture fails in many ways
        log.warning(f"Not using a CUDA graph: {first_line(error)}.")
        return None
    finally:
        restore()
    return graphed

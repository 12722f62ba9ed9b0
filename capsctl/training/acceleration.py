"""Making a training step as fast as its device allows: its best variant, in a CUDA graph."""

from typing import NamedTuple

from torch import Tensor

from capsctl.training.autotuning import Autotuner, Timings
from capsctl.training.graph import Step, reason_for_no_graph, try_graph
from capsctl.training.step import TrainingStep


class Accelerated(NamedTuple):
    """A step, and what was done to speed it up."""

    run: Step
    timings: Timings
    techniques: list[str] | None = None  # None if the step is as its plan had it
    notes: tuple[str, ...] = ()  # lines for the start of the training


def accelerate(
    step: TrainingStep, indices: Tensor, keys: Tensor, steps_left: int, earlier: Timings
) -> Accelerated:
    """Choose the step's variant and capture it. `indices` and `keys` are of a full batch."""
    on_cuda = step.runtime.device.type == "cuda"
    if not on_cuda and step.runtime.config.compile is not True:
        return Accelerated(step, earlier)
    tuner = Autotuner(step, indices, keys, earlier)
    variant = tuner.choose(steps_left)
    techniques, notes = tuner.kernels_of(variant), []
    if variant.compiled:
        techniques.append("torch.compile")
    if not on_cuda:
        return Accelerated(step, earlier, techniques)

    if len(tuner.timings.seconds) > 1:
        ranked = sorted(tuner.timings.seconds.items(), key=lambda timing: timing[1])
        times = ", ".join(f"{name} {1000 * seconds:.2f} ms" for name, seconds in ranked)
        notes.append(f"Timed    {times}; taking {variant}")
    graphed = None
    if reason := reason_for_no_graph(step):
        notes.append(f"Graph    none: {reason}")
    elif graphed := try_graph(step, indices, keys):
        techniques.append("CUDA graph")
    return Accelerated(graphed or step, tuner.timings, techniques, tuple(notes))

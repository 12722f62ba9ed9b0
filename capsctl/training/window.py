"""The measures of the steps between two lines of the log.

Reading a GPU's result makes the host wait, and the GPU then idles until it is given more work. So a
closed window is copied in the background, and read while the GPU works on the next one.
"""

import time

import torch
from torch import Tensor

from capsctl.training.health import diverged


class Window:
    """Collects each step's sums of its measures, of which the last counts its images."""

    def __init__(self, device: torch.device, steps: list[Tensor]) -> None:
        """Open a window, with any `steps` that a resumed run's checkpoint had not yet logged."""
        self.device, self.steps = device, steps
        self.last_step, self.lr = 0, 0.0
        self._images, self._seconds = 0, 0.0  # of the steps that were timed
        self._events: list[torch.cuda.Event] = []  # CUDA's own clock, at the start and the end

    def begin_step(self) -> None:
        """Start the clock for a step."""
        self._began = time.perf_counter()
        if not self._events:
            self._mark_time()

    def end_step(self, sums: Tensor, images: int, step: int, lr: float) -> None:
        """Take the sums of the step that is number `step`, counted from 1."""
        self.steps.append(sums)
        self.last_step, self.lr = step, lr
        self._images += images
        self._seconds += time.perf_counter() - self._began
        if sums.is_cpu:  # where looking costs nothing, a run stops at the very step
            _require_finite(sums[None], step)

    def require_finite(self, last_step: int) -> None:
        """Stop the training if a loss in this open window is not finite."""
        if self.steps:
            _require_finite(torch.stack(self.steps), last_step)

    def close(self) -> None:
        """Start copying the steps to the host. On CUDA, this does not wait for them."""
        start = time.perf_counter()
        self._rows = torch.stack(self.steps).to("cpu", non_blocking=self.device.type == "cuda")
        self._seconds += time.perf_counter() - start
        self._mark_time()

    def read(self) -> tuple[list[float], float]:
        """Return a closed window's sums over all of its steps, and its images a second."""
        seconds = self._seconds
        if self._events:
            start, end = self._events
            end.synchronize()
            seconds = start.elapsed_time(end) / 1000
        _require_finite(self._rows, self.last_step)
        return self._rows.sum(0).tolist(), self._images / seconds

    def _mark_time(self) -> None:
        """On CUDA, record an event, which times the steps without waiting for them."""
        if self.device.type == "cuda":
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record()


def _require_finite(rows: Tensor, last_step: int) -> None:
    """Name the first of these steps [steps,measures] whose loss is not finite, if there is one."""
    finite = rows[:, 0].isfinite()
    if not finite.all():
        first_step = last_step - len(rows) + 1
        raise diverged("The loss is not finite", first_step + int(finite.int().argmin()))

"""How often a training logs, validates, records diagnostics and saves a checkpoint."""

import math
import time

from capsctl.config.schema import TrainConfig

_FEWEST_STEPS_BETWEEN_DIAGNOSTICS = 50
_FEWEST_SECONDS_BETWEEN_DIAGNOSTICS_ON_CUDA = 10  # where they can take longer than an epoch


class Cadence:
    """Says which of the loop's periodic jobs are due once a number of steps are done."""

    def __init__(
        self,
        config: TrainConfig,
        steps_per_epoch: int,
        train_images: int,
        val_images: int,
        on_cuda: bool,
    ) -> None:
        self.config, self.on_cuda = config, on_cuda
        # Validate each epoch, or less often if that would take more images than training does.
        epochs = max(1, val_images // train_images)
        self._validate_every = config.validate_every or epochs * steps_per_epoch
        self._diagnose_every = max(steps_per_epoch, _FEWEST_STEPS_BETWEEN_DIAGNOSTICS)
        self._diagnosed_at = -math.inf
        self._saved_at = time.perf_counter()

    def log_is_due(self, step: int) -> bool:
        return step % self.config.log_every == 0

    def validation_is_due(self, step: int) -> bool:
        return step % self._validate_every == 0

    def diagnostics_are_due(self, step: int) -> bool:
        """Say whether it is time for TensorBoard's pictures, which come about once an epoch."""
        seconds = time.perf_counter() - self._diagnosed_at
        if self.on_cuda and seconds < _FEWEST_SECONDS_BETWEEN_DIAGNOSTICS_ON_CUDA:
            return False
        return step % self._diagnose_every == 0

    def checkpoint_is_due(self, step: int) -> bool:
        """Say whether `train.checkpoint_every` or `train.checkpoint_minutes` asks for one."""
        minutes = (time.perf_counter() - self._saved_at) / 60
        return step % self.config.checkpoint_every == 0 or minutes > self.config.checkpoint_minutes

    def note_diagnostics(self) -> None:
        self._diagnosed_at = time.perf_counter()

    def note_checkpoint(self) -> None:
        self._saved_at = time.perf_counter()

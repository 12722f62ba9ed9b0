"""The stages of a training.

Most trainings have one. With a staged backbone, the head first learns on the frozen backbone, and
then both may be fine-tuned. Steps are counted from 0.
"""

from collections.abc import Iterable

import torch

from capsctl.data.batches import plain_batches
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.models.backbones import Memory
from capsctl.progress import track
from capsctl.runtime.signals import StopRequest
from capsctl.training.schedule import learning_rate, total_steps
from capsctl.training.validation import Selection

_FINE_TUNING_RATE = 0.3  # of train.lr, as the head has already settled
_NOTHING_TO_GAIN = 0.99  # on validation, by a metric whose best is 1
_ADVISED_STEPS = 200  # of fine-tuning
_READ_AT_ONCE = 16


class Stages:
    """Says what each step does. That follows from the step and the best validation so far."""

    def __init__(self, networks: list[Network], steps_per_epoch: int) -> None:
        """Plan the stages for `networks`: the one that learns, and any moving average of it."""
        self.network, self.config = networks[0], networks[0].config.train
        self.backbones = [n.staged_backbone for n in networks if n.staged_backbone is not None]
        self.memory: Memory = {}  # the frozen backbone's features of each image
        usual, limit = total_steps(self.config, steps_per_epoch), self.config.max_steps
        tuning = self.config.fine_tune_steps
        if limit:
            tuning = min(tuning, limit // 2)
            self.total = min(usual + tuning, limit)
        else:
            self.total = usual + tuning
        self.first = self.total - tuning  # the steps of the first stage

    def is_frozen(self, step: int) -> bool:
        """Say whether a backbone is frozen at this step."""
        return bool(self.backbones) and step < self.first

    def learning_rate(self, step: int) -> float:
        """Give this step's learning rate. Each stage runs through the whole schedule."""
        if step < self.first:
            return learning_rate(self.config, step, self.first)
        tuning = self.total - self.first
        return _FINE_TUNING_RATE * learning_rate(self.config, step - self.first, tuning)

    def enter(self, step: int) -> None:
        """Freeze or unfreeze the backbone, if this step needs it."""
        frozen = self.is_frozen(step)
        if not self.backbones or self.backbones[0].frozen == frozen:
            return
        for backbone in self.backbones:
            if frozen:
                backbone.freeze(self.memory)
            else:
                backbone.unfreeze()

    @torch.no_grad()
    def read_features(self, splits: Iterable[Split], stop: StopRequest) -> None:
        """Pass the splits through a frozen backbone on the CPU, which remembers their features.

        The order and the batches are always the same. A batch's size can change the rounding, and a
        resumed run must get the very same features.
        """
        network, splits = self.network, [split for split in splits if split.keys.is_cpu]
        backbone = network.staged_backbone
        if not splits or backbone is None or not backbone.frozen:
            return
        with track("Reading features", sum(map(len, splits))) as advance:
            for split in splits:
                for batch in plain_batches(split, network.spec, _READ_AT_ONCE):
                    if stop.signal_number or not backbone.has_room:
                        return
                    backbone(network.standardize(batch.images))
                    advance(len(batch.images))

    def may_be_best(self, step: int) -> bool:
        """Say whether a validation at this step may choose the best checkpoint.

        A head is only judged once it has settled, as a small validation split would pick out a
        lucky early one. A run that validation can stop is judged throughout.
        """
        stoppable = self.config.patience or self.config.target_accuracy
        return not self.is_frozen(step) or bool(stoppable)

    def reason_to_stop(self, step: int, selection: Selection) -> str | None:
        """Say why training should end early, if it should."""
        if step == self.first < self.total and selection.best_merit >= _NOTHING_TO_GAIN:
            return "validation leaves nothing to gain from unfreezing the backbone"
        return selection.reason_to_stop(self.config)

    def verdict(self, step: int, selection: Selection) -> str | None:
        """Say, once the run has ended, whether fine-tuning paid or might still do so."""
        if selection.best_step > self.first:
            return "Fine-tuning paid on validation, so best.pt has it."
        if step > self.first:
            return "Fine-tuning did not pay on validation, so best.pt has the frozen backbone."
        if self.backbones and selection.has_best and selection.best_merit < _NOTHING_TO_GAIN:
            settings = " ".join(self._settings_to_fine_tune(step))
            return f"The backbone stayed frozen. To try more, resume with {settings}."
        return None

    def _settings_to_fine_tune(self, step: int) -> list[str]:
        """Give the overrides under which a run that ended at `step` goes straight on, unfrozen."""
        early_stops = [
            f"train.{key}=null"
            for key in ("patience", "target_accuracy")
            if getattr(self.config, key)
        ]
        if not self.config.max_steps and step == self.first:
            return [f"train.fine_tune_steps={_ADVISED_STEPS}", *early_stops]
        steps = min(_ADVISED_STEPS, step)  # as they may be at most half of `max_steps`
        return [f"train.fine_tune_steps={steps}", f"train.max_steps={step + steps}", *early_stops]

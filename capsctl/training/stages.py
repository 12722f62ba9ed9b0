"""The stages of a training. Most have one; with a staged backbone, the head learns first."""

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
    """All of it follows from the step, and from the best validation so far."""

    def __init__(self, networks: list[Network], steps_per_epoch: int) -> None:
        """`networks` are the one that learns, and any average of it."""
        self.network, self.config = networks[0], networks[0].config.train
        self.backbones = [n.staged_backbone for n in networks if n.staged_backbone is not None]
        self.memory: Memory = {}
        usual, limit = total_steps(self.config, steps_per_epoch), self.config.max_steps
        tuning = self.config.fine_tune_steps
        tuning = min(tuning, limit // 2) if limit else tuning
        self.total = min(usual + tuning, limit or usual + tuning)
        self.first = self.total - tuning  # the steps of the first stage

    def is_frozen(self, step: int) -> bool:
        """Here and below, a step is counted from 0."""
        return bool(self.backbones) and step < self.first

    def rate(self, step: int) -> float:
        if step < self.first:
            return learning_rate(self.config, step, self.first)
        tuning = self.total - self.first
        return _FINE_TUNING_RATE * learning_rate(self.config, step - self.first, tuning)

    def enter(self, step: int) -> None:
        """Freezes or unfreezes the backbone, if this step needs it."""
        frozen = self.is_frozen(step)
        if not self.backbones or self.backbones[0].frozen == frozen:
            return
        for backbone in self.backbones:
            backbone.freeze(self.memory) if frozen else backbone.unfreeze()

    @torch.no_grad()
    def read_features(self, splits: Iterable[Split], stop: StopRequest) -> None:
        """In one order, as a batch's size can change the rounding, and a resumed run must not."""
        network, splits = self.network, [split for split in splits if split.keys.is_cpu]
        if not (splits and (backbone := network.staged_backbone) and backbone.frozen):
            return
        with track("Reading features", sum(map(len, splits))) as advance:
            for split in splits:
                for batch in plain_batches(split, network.spec, _READ_AT_ONCE):
                    if stop.signal_number or not backbone.has_room:
                        return
                    backbone(network.standardize(batch.images))
                    advance(len(batch.images))

    def may_be_best(self, step: int) -> bool:
        """A head is judged once it has settled: a small validation split would only pick out a
        lucky early one. A run that validation can stop is judged throughout."""
        stoppable = self.config.patience or self.config.target_accuracy
        return not self.is_frozen(step) or bool(stoppable)

    def reason_to_stop(self, step: int, selection: Selection) -> str | None:
        if step == self.first < self.total and selection.best_merit >= _NOTHING_TO_GAIN:
            return "validation leaves nothing to gain from unfreezing the backbone"
        return selection.reason_to_stop(self.config)

    def verdict(self, step: int, selection: Selection) -> str | None:
        """What validation says of unfreezing, once the run has ended."""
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

"""What a training writes as it goes: metrics, TensorBoard and checkpoints."""

from collections.abc import Callable
from typing import Any

import torch

from capsctl.analysis.routing_stats import quick_figures, routing_layers
from capsctl.config import config_to_yaml, flat_config
from capsctl.data.batches import Batch
from capsctl.errors import RunError
from capsctl.figures.tensorboard import EventLog
from capsctl.files import write_text
from capsctl.models import Network
from capsctl.run.checkpoint import checkpoint_of
from capsctl.run.folder import Run

# From a network and some images to named rows of pictures for TensorBoard.
Pictures = Callable[[Network, torch.Tensor], dict[str, list[torch.Tensor]]]


def _tag(name: str) -> str:
    """Give a logged figure's name in TensorBoard, where the part before the slash groups charts."""
    return f"val/{name.removeprefix('val_')}" if name.startswith("val_") else f"train/{name}"


class Recorder:
    """Writes nothing. Every process but the first has one of these."""

    def metrics(self, step: int, values: dict[str, float]) -> None:
        """Log a step's figures. The names of validation's start with `val_`."""

    def diagnostics(self, step: int, batch: Batch) -> None:
        """Log pictures of what the network makes of a batch, and figures of its routing."""

    def checkpoint(self, name: str, step: int, training: dict[str, Any]) -> None:
        """Save the network, with the loop's state, as the checkpoint "last" or "best"."""


class RunRecorder(Recorder):
    """Writes into a run's folder."""

    def __init__(
        self, run: Run, network: Network, step: int, pictures: Pictures = lambda *_: {}
    ) -> None:
        """Open the logs, without what came after `step`, so that a resumed run repeats nothing."""
        self.run, self.network, self.pictures = run, network, pictures
        self.test_tag = f"test/{network.task.headline.name}"
        run.reopen(step)
        self.events = EventLog(lambda: run.tensorboard, keep_until=step)
        self.events.settings(flat_config(network.config), config_to_yaml(network.config))

    def _write(self, write: Callable[..., None], *arguments: Any) -> None:
        """Call `write`, in a folder that may have been renamed or deleted at any moment."""
        if not self.run.follow() and not self.run.path.exists():
            write_text(self.run.config_file, config_to_yaml(self.network.config))
            self.run.tensorboard.mkdir()
        try:
            write(*arguments)
        except RunError:
            if not self.run.follow():
                raise
            write(*arguments)

    def metrics(self, step: int, values: dict[str, float]) -> None:
        self._write(self.run.append_metrics, {"step": step, **values})
        self._write(self.events.scalars, step, {_tag(name): x for name, x in values.items()})

    @torch.no_grad()
    def diagnostics(self, step: int, batch: Batch) -> None:
        network = self.network
        for tag, rows in self.pictures(network, batch.images).items():
            self._write(self.events.image_rows, tag, step, rows)
        if routing_layers(network):
            figures = quick_figures(network, batch.images)
            self._write(self.events.scalars, step, {f"routing/{n}": x for n, x in figures.items()})

    def checkpoint(self, name: str, step: int, training: dict[str, Any]) -> None:
        self._write(self.events.sync)  # a checkpoint must never be ahead of the logs
        self._write(self.run.save, name, checkpoint_of(self.network, step, training))

    def test_results(self, step: int, value: float | None, picture: str | None) -> None:
        """Log the test's headline figure, and the run's figure of that name if it was drawn."""
        if value is not None:
            self._write(self.events.scalars, step, {self.test_tag: value})
        if picture and (file := self.run.figures / f"{picture}.png").exists():
            self._write(self.events.image_file, f"test/{picture}", step, file)

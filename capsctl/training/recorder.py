"""What a training writes as it goes: metrics, TensorBoard and checkpoints."""

from typing import Any

import torch

from capsctl.analysis.routing_stats import quick_figures
from capsctl.config import config_to_yaml, flat_config
from capsctl.data.batches import Batch
from capsctl.figures.tensorboard import EventLog
from capsctl.models import Network
from capsctl.run.checkpoint import save_checkpoint
from capsctl.run.folder import RunFolder


class Recorder:
    """Writes nothing: what every process but the first has."""

    def metrics(self, step: int, values: dict[str, float]) -> None: ...

    def look_inside(self, step: int, batch: Batch) -> None: ...

    def checkpoint(self, name: str, step: int, training: dict[str, Any]) -> None: ...


class RunRecorder(Recorder):
    def __init__(self, folder: RunFolder, network: Network, step: int) -> None:
        """Logs from after `step` are dropped, so that a resumed run repeats none."""
        self.folder, self.network = folder, network
        folder.rewind_metrics(step)
        self.events = EventLog(folder.tensorboard, keep_until=step)
        self.events.settings(flat_config(network.config), config_to_yaml(network.config))

    def metrics(self, step: int, values: dict[str, float]) -> None:
        self.folder.append_metrics({"step": step, **values})
        tags = {
            f"val/{name[4:]}" if name.startswith("val_") else f"train/{name}": value
            for name, value in values.items()
        }
        self.events.scalars(step, tags)

    @torch.no_grad()
    def look_inside(self, step: int, batch: Batch) -> None:
        if self.network.decoder is not None:
            shown = batch.images[:: -(-len(batch.images) // 12)]
            drawn = self.network.reconstruct(shown)[1].sum(1).clamp(max=1)
            self.events.image_rows("reconstructions", step, [shown, drawn])
        if self.network.config.has_capsules:
            figures = quick_figures(self.network, batch.images)
            self.events.scalars(step, {f"routing/{name}": value for name, value in figures.items()})

    def checkpoint(self, name: str, step: int, training: dict[str, Any]) -> None:
        # The logs go first: a checkpoint must never be ahead of them.
        self.folder.sync_metrics()
        self.events.sync()
        previous = self.folder.checkpoint("previous") if name == "last" else None
        save_checkpoint(self.folder.checkpoint(name), self.network, step, training, previous)

    def test_results(self, step: int, accuracy: float) -> None:
        self.events.scalars(step, {"test/accuracy": accuracy})
        if (confusion := self.folder.figures / "confusion.png").exists():
            self.events.image_file("test/confusion", step, confusion)

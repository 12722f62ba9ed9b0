"""What a training writes as it goes: metrics, TensorBoard and checkpoints."""

from collections.abc import Callable
from typing import Any

import torch

from capsctl.analysis.routing_stats import quick_figures, routing_layers
from capsctl.config import config_to_yaml, flat_config
from capsctl.data.batches import Batch
from capsctl.errors import RunError
from capsctl.figures.parts import in_own_colours, template_sheet
from capsctl.figures.tensorboard import EventLog
from capsctl.files import write_text
from capsctl.models import Network
from capsctl.models.scae import SCAE
from capsctl.run.checkpoint import checkpoint_of
from capsctl.run.folder import Run
from capsctl.tasks import task_for


class Recorder:
    """Writes nothing: what every process but the first has."""

    def metrics(self, step: int, values: dict[str, float]) -> None: ...

    def look_inside(self, step: int, batch: Batch) -> None: ...

    def checkpoint(self, name: str, step: int, training: dict[str, Any]) -> None: ...


class RunRecorder(Recorder):
    def __init__(self, run: Run, network: Network, step: int) -> None:
        """Logs from after `step` are dropped, so that a resumed run repeats none."""
        self.run, self.network = run, network
        run.reopen(step)
        self.events = EventLog(lambda: run.tensorboard, keep_until=step)
        self.events.settings(flat_config(network.config), config_to_yaml(network.config))

    def _write(self, write: Callable[..., None], *arguments: Any) -> None:
        """The folder may be renamed, or deleted, at any moment."""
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
        tags = {
            f"val/{name[4:]}" if name.startswith("val_") else f"train/{name}": value
            for name, value in values.items()
        }
        self._write(self.events.scalars, step, tags)

    @torch.no_grad()
    def look_inside(self, step: int, batch: Batch) -> None:
        network = self.network
        if network.decoder is not None:
            shown = batch.images[:: -(-len(batch.images) // 12)]
            drawn = task_for(network.spec).draw(network, network(shown)).sum(1).clamp(max=1)
            self._write(self.events.image_rows, "reconstructions", step, [shown, drawn])
        if isinstance(model := network.encoder, SCAE):
            shown = batch.images[:: -(-len(batch.images) // 12)]
            parse = model.parse(shown)
            rows = [
                model.target(shown),
                in_own_colours(model.draw_parts(parse)),
                model.draw_votes(parse),
            ]
            self._write(self.events.image_rows, "reconstructions", step, rows)
            self._write(
                self.events.image_rows,
                "templates",
                step,
                [template_sheet(model.templates.shown())[None]],
            )
        if routing_layers(network):
            figures = quick_figures(network, batch.images)
            self._write(self.events.scalars, step, {f"routing/{n}": x for n, x in figures.items()})

    def checkpoint(self, name: str, step: int, training: dict[str, Any]) -> None:
        self._write(self.events.sync)  # a checkpoint must never be ahead of the logs
        self._write(self.run.save, name, checkpoint_of(self.network, step, training))

    def test_results(self, step: int, accuracy: float | None) -> None:
        if accuracy is not None:
            self._write(self.events.scalars, step, {"test/accuracy": accuracy})
        if (confusion := self.run.figures / "confusion.png").exists():
            self._write(self.events.image_file, "test/confusion", step, confusion)

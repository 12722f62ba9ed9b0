"""`capsctl predict` for canonical capsules: each shape's parts, pose and features."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from capsctl.commands.inputs import Input
from capsctl.commands.predict import Predictor
from capsctl.commands.unfamiliar import flags_in
from capsctl.errors import UserError
from capsctl.figures.canvas import save_figure
from capsctl.files import atomic_write
from capsctl.run.canonicalizer import Canonicalizer, ReadShape, refuse_image_options
from capsctl.run.classifier import in_batches

log = logging.getLogger(__name__)

_PREVIEWED = 16


class CloudPredictor(Predictor):
    """Streams a row for each shape. `--capsules` gets all that is of one size for every shape."""

    model: Canonicalizer

    def predict_paths(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        refuse_image_options(self.invert, self.drawing)
        self._shown: list[tuple[Input, ReadShape]] = []
        self._arrays: list[dict[str, Any]] = []
        return self.predict(self.view.inputs_in(paths))

    def predict(self, files: Iterable[Input]) -> Iterator[dict[str, Any]]:
        for batch in in_batches(self._readable(files), self.model.batch_size):
            self._shown += batch[: _PREVIEWED - len(self._shown)]
            shapes = [shape for _, shape in batch]
            outputs = self.model.outputs_of(self.model.stacked(shapes))
            answers = self.model.answers(shapes, outputs)
            each = zip(batch, answers, outputs["capsules"], flags_in(outputs), strict=True)
            for (file, _), found, capsules, flag in each:
                if self.capsules_path is not None:
                    arrays = {"features": found.features, "poses": found.pose}
                    self._arrays.append(arrays | {"paths": file.name, "capsules": capsules.numpy()})
                yield {
                    "path": file.name,
                    "label": found.label,
                    "pose": found.pose.tolist(),
                    "parts": found.parts.tolist(),
                    "features": found.features.tolist(),
                } | flag

    def _readable(self, files: Iterable[Input]) -> Iterator[tuple[Input, ReadShape]]:
        """Give each file with its shape. An unreadable one is warned of and counted."""
        for file in files:
            try:
                yield file, self.model.read(cast(Path, file.source), file.name)
            except UserError as error:
                self.unreadable += 1
                log.warning(str(error))

    @torch.no_grad()
    def save(self) -> None:
        if self.preview_path is not None and self._shown:
            files, shapes = zip(*self._shown, strict=True)
            titles = [file.title for file in files]
            figure = self.view.own_reconstructions(self.model.stacked(shapes), titles)
            save_figure(figure, self.preview_path)
            log.info(f"Wrote {self.preview_path}")
        if self.capsules_path is not None and self._arrays:
            columns: Any = {name: [row[name] for row in self._arrays] for name in self._arrays[0]}
            with atomic_write(self.capsules_path) as file:
                np.savez(file, **columns)
            log.info(f"Wrote {self.capsules_path}")

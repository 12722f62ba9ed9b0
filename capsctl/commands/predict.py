"""`capsctl predict`: answers for any number of files, a batch at a time."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from capsctl.commands.captions import file_captions
from capsctl.commands.inputs import Input, expand_paths
from capsctl.commands.predict_masks import MaskPredictor
from capsctl.commands.predict_scenes import ScenePredictor
from capsctl.commands.unfamiliar import flags_in
from capsctl.errors import UserError
from capsctl.figures.canvas import check_format, save_figure
from capsctl.figures.pictures import Caption
from capsctl.files import atomic_write
from capsctl.run.classifier import in_batches

if TYPE_CHECKING:
    from capsctl.commands.views.base import Row, View

log = logging.getLogger(__name__)

_PREVIEWED = 40


class Predictor:
    """Streams predictions, and keeps what `save` needs for the preview and the capsule file."""

    def __init__(
        self,
        view: View,
        top_k: int | None = None,
        invert: bool = False,
        preview: Path | None = None,
        capsules: Path | None = None,
        drawing: bool = False,
    ) -> None:
        self.model, self.view = view.model_class(view.run), view
        if preview is not None:
            check_format(preview)
        if capsules is not None:
            self.model.require_output("capsules")
            check_format(capsules, (".npz",))
        self.top_k, self.invert, self.drawing = top_k, invert, drawing
        self.preview_path, self.capsules_path = preview, capsules
        self.unreadable = 0
        self._previewed: list[tuple[Input, Tensor, Caption]] = []
        self._paths: list[str] = []
        self._capsules: list[Tensor] = []

    def predict_paths(self, paths: Sequence[Path]) -> Iterator[Row]:
        """Give a row for each image in these files and folders."""
        return self.predict(expand_paths(paths, self.model.network))

    def predict(self, files: Iterable[Input]) -> Iterator[Row]:
        """Give a row for each file. An unreadable one is warned of and counted."""
        for batch in in_batches(self._decoded(files), self.model.batch_size):
            inputs = [file for file, _ in batch]
            pixels = torch.from_numpy(np.stack([array for _, array in batch])) / 255
            images = self.model.finish(pixels, self.invert)
            outputs = self.model.outputs_of(images)
            self._keep(inputs, images, outputs)
            rows = self.rows_of(outputs)
            yield from ({"path": file.name} | row for file, row in zip(inputs, rows, strict=True))

    def rows_of(self, outputs: dict[str, Tensor]) -> list[Row]:
        """Give what is said of each input: its answer, and whether it is unfamiliar."""
        rows = self.view.prediction_rows(outputs, self.top_k)
        return [row | flag for row, flag in zip(rows, flags_in(outputs), strict=True)]

    def _decoded(self, files: Iterable[Input]) -> Iterator[tuple[Input, np.ndarray]]:
        """Give each file with its pixels [C,H,W], and skip those that cannot be read."""
        for file in files:
            try:
                yield file, self.model.pixels(file.source, self.drawing)
            except UserError as error:
                self.unreadable += 1
                log.warning(str(error))

    def _keep(self, inputs: list[Input], images: Tensor, outputs: dict[str, Tensor]) -> None:
        """Remember of a batch what the preview and the capsule file will need."""
        if self.preview_path is not None and len(self._previewed) < _PREVIEWED:
            scores = next(iter(outputs.values()))  # a task's first output is its answer
            captions = self.view.predicted_captions(self.model.task, scores)
            self._previewed += zip(inputs, images, captions, strict=True)
        if self.capsules_path is not None:
            self._paths += [file.name for file in inputs]
            self._capsules.append(outputs["capsules"])

    def save(self) -> None:
        """Write the preview and the capsule file, if they were asked for."""
        if self.preview_path is not None and self._previewed:
            files, images, below = zip(*self._previewed[:_PREVIEWED], strict=True)
            above = file_captions([file.title for file in files])
            rows = {"": torch.stack(images)}
            figure = self.view.painter.rows(rows, above, below, "What the network saw")
            save_figure(figure, self.preview_path)
            log.info(f"Wrote {self.preview_path}")
        if self.capsules_path is not None and self._capsules:
            capsules = torch.cat(self._capsules).numpy()  # [N,J,E]
            names = self.model.task.capsule_names
            with atomic_write(self.capsules_path) as file:
                np.savez(file, capsules=capsules, paths=self._paths, classes=names)
            log.info(f"Wrote {self.capsules_path}")


def predictor_for(
    view: View,
    top_k: int | None,
    invert: bool,
    preview: Path | None,
    capsules: Path | None,
    drawing: bool,
    out: Path | None,
) -> Predictor | MaskPredictor | ScenePredictor:
    """Choose what answers for this run, and refuse the options that it has no use for."""
    writes_files = view.file_predictor
    if writes_files is None:
        if out is not None:
            raise UserError("--out is for masks and maps. To keep these answers, add --csv > FILE.")
        return view.predictor_class(view, top_k, invert, preview, capsules, drawing)
    if top_k or capsules or drawing:
        raise UserError("A model of masks or maps takes none of --top-k, --capsules and --drawing.")
    return writes_files(view.run, out, invert, preview)

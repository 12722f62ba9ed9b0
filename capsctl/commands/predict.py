"""`capsctl predict`: labels for any number of files, a batch at a time."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsctl.commands.captions import file_captions, predicted_captions
from capsctl.commands.classifier import Classifier, in_batches
from capsctl.commands.inputs import Input
from capsctl.errors import UserError
from capsctl.figures.canvas import check_format, save_figure
from capsctl.figures.pictures import image_rows
from capsctl.files import atomic_write

log = logging.getLogger(__name__)

_PREVIEWED = 40


class Predictor:
    """Streams predictions, and keeps what `save` needs for the preview and the capsule file."""

    def __init__(
        self,
        model: Classifier,
        top_k: int | None = None,
        invert: bool = False,
        preview: Path | None = None,
        capsules: Path | None = None,
        drawing: bool = False,
    ) -> None:
        if preview is not None:
            check_format(preview)
        if capsules is not None:
            model.require_capsules()
            check_format(capsules, (".npz",))
        self.model, self.invert, self.drawing = model, invert, drawing
        self.top_k = min(top_k or model.network.spec.objects, len(model.classes))
        self.preview_path, self.capsules_path = preview, capsules
        self.unreadable = 0
        self._seen: list[tuple[Input, Tensor, Tensor]] = []  # a file, its pixels and its scores
        self._paths: list[str] = []
        self._capsules: list[Tensor] = []

    def predict(self, files: Iterable[Input]) -> Iterator[dict[str, Any]]:
        """An unreadable file gets a warning and is counted, and the others go on."""
        for batch in in_batches(self._decoded(files), self.model.batch_size):
            paths = [path for path, _ in batch]
            pixels = torch.from_numpy(np.stack([array for _, array in batch])) / 255
            images = self.model.finish(pixels, self.invert)
            with torch.no_grad():
                output = self.model.network.classify(images)
            scores = output.scores.cpu()
            self._seen += list(zip(paths, images, scores, strict=True))[
                : _PREVIEWED - len(self._seen)
            ]
            if self.capsules_path is not None and output.capsules is not None:
                self._paths += [path.name for path in paths]
                self._capsules.append(output.capsules.cpu())
            yield from (
                a | b
                for a, b in zip(self._rows(paths, scores), self._clusters(images), strict=True)
            )

    @torch.no_grad()
    def _clusters(self, images: Tensor) -> list[dict[str, int]]:
        network = self.model.network
        if network.readout is None:
            return [{}] * len(images)
        found = network.readout.clusters(network.encoder(images).scores)
        return [{"cluster": number} for number in found.tolist()]

    def _rows(self, paths: list[Input], scores: Tensor) -> Iterator[dict[str, Any]]:
        model, spec = self.model, self.model.network.spec
        best, chances = scores.topk(self.top_k).indices, model.task.probabilities(scores)
        columns = best.tolist(), scores.tolist(), chances.tolist(), model.labels_of(scores)
        for path, indices, own_scores, own_chances, labels in zip(paths, *columns, strict=True):
            top = [
                {
                    "label": model.classes[index],
                    "score": round(own_scores[index], 6),
                    "probability": round(own_chances[index], 6),
                }
                for index in indices
            ]
            row = {"path": path.name, **top[0], "calibrated": spec.calibration is not None}
            row |= {"top_k": top} if len(top) > 1 else {}
            yield row | ({"labels": labels} if spec.multi_label else {})

    def _decoded(self, files: Iterable[Input]) -> Iterator[tuple[Input, np.ndarray]]:
        for path in files:
            try:
                yield path, self.model.pixels(path.source, self.drawing)
            except UserError as error:
                self.unreadable += 1
                log.warning(str(error))

    def save(self) -> None:
        if self.preview_path is not None and self._seen:
            paths, images, scores = zip(*self._seen, strict=True)
            figure = image_rows(
                {"": torch.stack(images)},
                file_captions([path.title for path in paths]),
                predicted_captions(self.model.task, torch.stack(scores)),
                "What the network saw",
            )
            save_figure(figure, self.preview_path)
            log.info(f"Wrote {self.preview_path}")
        if self.capsules_path is not None and self._capsules:
            capsules = torch.cat(self._capsules).numpy()
            with atomic_write(self.capsules_path) as file:
                np.savez(file, capsules=capsules, paths=self._paths, classes=self.model.classes)
            log.info(f"Wrote {self.capsules_path}")

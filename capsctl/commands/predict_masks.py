"""`capsctl predict` for a model of masks: a file for each image or volume."""

import gzip
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsctl.commands.captions import file_captions
from capsctl.commands.inputs import Input, expand_paths
from capsctl.commands.unfamiliar import flag_of
from capsctl.data.image_files import all_files, count_by_suffix
from capsctl.data.masks import volumes
from capsctl.data.masks.pairing import find_masks
from capsctl.data.masks.pairs import is_sample, with_image_column
from capsctl.data.masks.spec import IGNORED, PREDICTED_BY
from capsctl.data.masks.values import as_png, in_mask_values
from capsctl.data.own.cells import TABLE_SUFFIXES
from capsctl.data.own.reading import read_foreign
from capsctl.data.own.records import holds_images_in_parquet
from capsctl.errors import UserError
from capsctl.figures import masks as drawing
from capsctl.figures.canvas import check_format, save_figure
from capsctl.figures.pictures import Caption
from capsctl.files import atomic_write, reading
from capsctl.run.segmenter import Segmented, Segmenter
from capsctl.run.trained import TrainedRun

log = logging.getLogger(__name__)

_PREVIEWED = 20


def images_and_volumes(paths: Sequence[Path], run: TrainedRun) -> list[Input]:
    """List what the paths hold, less any masks that lie among a folder's images."""
    found = []
    for path in paths:
        if path.is_dir() and not holds_images_in_parquet(path):
            found += [Input(str(path / name), path / name) for name in _samples_in(path, run)]
        elif path.is_dir() or (path.is_file() and path.suffix.lower() in TABLE_SUFFIXES):
            catalog = read_foreign(path, with_image_column(path, run.config.data), labelled=False)
            rows = enumerate(catalog.items)
            found += [Input(catalog.place(item.name), catalog.image(row)) for row, item in rows]
        else:
            found += expand_paths([path], run.network)
    return found


def _samples_in(folder: Path, run: TrainedRun) -> list[str]:
    """List a folder's images and volumes, and say what else it holds."""
    files = list(all_files(folder))
    names = [name for name in files if is_sample(folder, name, run.config.data)]
    if not names:
        raise UserError(f"{folder} holds no images or volumes.")
    if skipped := sorted(set(files) - set(names)):
        log.warning(f"Skipped in {folder}, as they are no images: {count_by_suffix(skipped)}.")
    masks = set(find_masks(names, folder, run.config.data.masks)[0])
    if not 0 < len(masks) <= len(names) / 2:
        return names
    log.warning(f"Skipped {len(masks):,} files in {folder} that are named as masks: {min(masks)}.")
    return [name for name in names if name not in masks]


def telling_slice(*masks: np.ndarray) -> int:
    """Choose the slice of classes [S,H,W] that shows the most of the objects in all these masks."""
    areas = [np.count_nonzero((mask > 0) & (mask != IGNORED), axis=(1, 2)) for mask in masks]
    return int(np.sum(areas, axis=0).argmax())


class MaskPredictor:
    """Streams predictions as `Predictor` does, and writes each mask into the folder `out`."""

    def __init__(
        self, run: TrainedRun, out: Path | None, invert: bool, preview: Path | None
    ) -> None:
        if preview is not None:
            check_format(preview)
        if out is not None and out.is_file():
            raise UserError(f"{out} is a file, and --out takes a folder for the masks.")
        self.run, self.model = run, Segmenter(run)
        self.out, self.invert, self.preview_path = out, invert, preview
        self.unreadable = 0
        self._previewed: list[tuple[Input, Tensor, Tensor]] = []

    def predict_paths(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        """Check where every mask will go, and then give a row for each file as it is done."""
        files = images_and_volumes(paths, self.run)
        if self.out is None:
            log.info("No masks are saved without --out DIR.")
            return self._rows(files, [None] * len(files))
        if any(path.is_dir() and self.out.resolve() == path.resolve() for path in paths):
            raise UserError(f"{self.out} holds the inputs. Write the masks to another folder.")
        return self._rows(files, self._targets(files, self.out))

    def _targets(self, files: list[Input], out: Path) -> list[Path]:
        """Name each mask after its image. Where two share a name, their folders are kept too."""
        names = [Path(self._mask_name(file)) for file in files]
        folders = [Path(file.name).absolute().parent.parts for file in files]
        depth = 0
        while clashes := _repeated(names):
            depth += 1
            if depth > max(map(len, folders)):
                pair = [f.name for f, name in zip(files, names, strict=True) if name in clashes]
                raise UserError(
                    f"The masks of {pair[0]} and {pair[1]} would have the same name. Predict them "
                    "one at a time, each with its own --out."
                )
            names = [
                Path(*parts[1:][-depth:], name.name)
                for parts, name in zip(folders, names, strict=True)
            ]
        for name in names:
            refuse_to_replace(out / name)
        return [out / name for name in names]

    def _mask_name(self, file: Input) -> str:
        """Name the file of an input's mask: a PNG for an image, and its own name for a volume."""
        try:
            is_volume = self.model.slice_format.is_volume(file.source)
        except UserError:  # it is reported when it is read
            is_volume = False
        return file.title if is_volume else f"{volumes.stem_of(file.title)}.png"

    def _rows(self, files: list[Input], targets: Sequence[Path | None]) -> Iterator[dict[str, Any]]:
        """Predict and write each file's mask. An unreadable file is warned of and counted."""
        names = self.model.classes
        for file, target in zip(files, targets, strict=True):
            try:
                found = self.model.segment(file.source, self.invert)
            except UserError as error:
                self.unreadable += 1
                log.warning(str(error))
                continue
            if target is not None:
                self._write(found.classes, file, target)
            self._keep(file, found)
            pixels = sum(np.bincount(p.ravel(), minlength=len(names)) for p in found.classes)
            shares = (np.asarray(pixels) / found.classes.size).tolist()
            row: dict[str, Any] = {
                "path": file.name,
                "mask": target and str(target),
                "shares": dict(zip(names, shares, strict=True)),
            }
            if self.model.familiar is not None:
                row |= flag_of(self.model.distance_of(found.pixels))
            yield row

    def _write(self, classes: np.ndarray, file: Input, target: Path) -> None:
        masks = self.model.masks
        if isinstance(file.source, Path) and self.model.slice_format.is_volume(file.source):
            content = volumes.as_file(in_mask_values(classes, masks), file.source, masks.slice_axis)
        else:
            content = as_png(classes[0], masks)
        with atomic_write(target) as written:
            written.write(content)

    def _keep(self, file: Input, found: Segmented) -> None:
        if self.preview_path is not None and len(self._previewed) < _PREVIEWED:
            at = telling_slice(found.classes)
            image = drawing.picture_of(found.pixels[at], self.run.network.spec)
            self._previewed.append((file, image, drawing.mask_picture_of(found.classes[at])))

    def save(self) -> None:
        """Write the preview, if it was asked for."""
        if self.preview_path is None or not self._previewed:
            return
        files, images, classes = zip(*self._previewed, strict=True)
        pictures = torch.stack(images)
        rows = {"image": pictures, "predicted": drawing.overlay(pictures, torch.stack(classes))}
        above, below = file_captions([file.title for file in files]), [Caption("")] * len(files)
        save_figure(drawing.sheet(rows, above, below, "", self.model.classes), self.preview_path)
        log.info(f"Wrote {self.preview_path}")


def _repeated(names: list[Path]) -> list[Path]:
    """List the names that a file system which ignores letter case would take for one."""
    counts = Counter(str(name).casefold() for name in names)
    return [name for name in names if counts[str(name).casefold()] > 1]


def refuse_to_replace(path: Path) -> None:
    """Replace an earlier prediction, but never an image or a mask that somebody drew."""
    if not path.exists():
        return
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path, "an earlier mask"), opener(path, "rb") as file:
        is_prediction = PREDICTED_BY.encode() in file.read(2048)
    if not is_prediction:
        raise UserError(f"{path} exists, and is no prediction of capsctl's. Choose another --out.")

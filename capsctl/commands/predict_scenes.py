"""`capsctl predict` for a model of a scene's patches: a map for each scene."""

import io
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from capsctl.commands.predict_masks import refuse_to_replace
from capsctl.commands.unfamiliar import flag_of
from capsctl.data.masks.spec import PREDICTED_BY
from capsctl.data.scenes.files import scenes_in
from capsctl.errors import UserError
from capsctl.figures.canvas import check_format, save_figure
from capsctl.figures.scenes import Map, class_colours, scene_picture
from capsctl.files import atomic_write, reading
from capsctl.run.scene_mapper import NO_DATA, SceneMapper
from capsctl.run.trained import TrainedRun

log = logging.getLogger(__name__)

_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)  # which place an image on the Earth
_GDAL_NO_DATA = 42113


class ScenePredictor:
    """Draws each scene's map for people, and writes its values into the folder `out`."""

    def __init__(
        self, run: TrainedRun, out: Path | None, invert: bool, preview: Path | None
    ) -> None:
        if invert:
            raise UserError("--invert is for pictures, and this model maps scenes.")
        if preview is not None:
            check_format(preview)
        if out is not None and out.is_file():
            raise UserError(f"{out} is a file, and --out takes a folder for the maps.")
        self.run, self.model = run, SceneMapper(run)
        self.out, self.preview_path = out, preview
        self.unreadable = 0

    def predict_paths(self, paths: Sequence[Path]) -> Iterator[dict[str, Any]]:
        """Check where every map will go, and then give a row for each scene as it is done."""
        scenes = [scene for path in paths for scene in scenes_in(path)]
        if len({scene.stem.casefold() for scene in scenes}) < len(scenes):
            raise UserError("Two scenes have one name, as their maps would. Give one at a time.")
        if self.preview_path is not None and len(scenes) > 1:
            raise UserError("--preview draws one scene. Without it, each is drawn in figures/.")
        targets = [self._target(scene) for scene in scenes]
        for target in filter(None, targets):
            refuse_to_replace(target)
        if self.out is None:
            log.info("The map's values are only saved with --out DIR.")
        return self._rows(scenes, targets)

    def _target(self, scene: Path) -> Path | None:
        """Name a map's file: a PNG, unless only a TIFF can hold its values or its place."""
        if self.out is None:
            return None
        fits_a_palette = self.model.in_map_values(np.zeros(1, int)).dtype == np.uint8
        is_png = fits_a_palette and not _place_on_earth(scene)
        return self.out / f"{scene.stem}{'.png' if is_png else '.tif'}"

    def _rows(self, scenes: list[Path], targets: list[Path | None]) -> Iterator[dict[str, Any]]:
        """Map each scene. An unreadable one is warned of and counted."""
        model = self.model
        names = model.classes if model.scene.values else []
        for scene, target in zip(scenes, targets, strict=True):
            try:
                raster = model.read(scene)
            except UserError as error:
                self.unreadable += 1
                log.warning(str(error))
                continue
            answers = model.answers(raster)
            if target is not None:
                self._write(model.in_map_values(answers), scene, target)
            picture = self.preview_path or self.run.figure_path(f"map-{scene.stem}.png")
            panels = [Map("Predicted", answers, names)]
            save_figure(
                scene_picture(raster.levels, model.network.spec, panels, scene.name), picture
            )
            row = {"path": str(scene), "map": target and str(target), "picture": str(picture)}
            if model.familiar is not None:
                row |= flag_of(model.distance_of(raster))
            if names:
                counts = np.bincount(answers[answers != NO_DATA], minlength=len(names))
                yield row | {
                    "shares": dict(zip(names, (counts / counts.sum()).tolist(), strict=True))
                }
            else:
                yield row | {"mean": float(np.nanmean(answers))}

    def _write(self, values: np.ndarray, scene: Path, target: Path) -> None:
        content = self._as_png(values) if target.suffix == ".png" else self._as_tiff(values, scene)
        with atomic_write(target) as file:
            file.write(content)

    def _as_png(self, values: np.ndarray) -> bytes:
        """Give a PNG whose pixels are the label map's values, and whose palette colours them."""
        numbers = [int(value) for value in self.model.scene.values]
        palette = np.full((256, 3), 255, np.uint8)
        palette[numbers] = 255 * class_colours(len(numbers))
        image, file, notes = Image.fromarray(values), io.BytesIO(), PngImagePlugin.PngInfo()
        image.putpalette(palette.tobytes())
        notes.add_text("Software", PREDICTED_BY)
        image.save(file, "PNG", pnginfo=notes)
        return file.getvalue()

    def _as_tiff(self, values: np.ndarray, scene: Path) -> bytes:
        """Give a TIFF of the values, which lies on the Earth where a GeoTIFF `scene` does."""
        import tifffile

        no_data = f"{self.model.scene.unlabelled:g}" if self.model.scene.values else "nan"
        tags = [*_place_on_earth(scene), (_GDAL_NO_DATA, "s", 0, no_data, True)]
        file = io.BytesIO()
        tifffile.imwrite(
            file,
            values,
            compression="zlib",
            description=PREDICTED_BY,
            metadata=None,
            extratags=tags,
        )
        return file.getvalue()

    def save(self) -> None:
        """Do nothing, as each map is saved when it is made."""


def _place_on_earth(scene: Path) -> list[Any]:
    """Give a GeoTIFF's tags of its coordinates, as tifffile writes them. Other files have none."""
    if scene.suffix.lower() not in (".tif", ".tiff"):
        return []
    import tifffile

    with reading(scene, "a TIFF"), tifffile.TiffFile(scene) as file:
        tags = [tag for tag in file.pages.first.tags.values() if tag.code in _GEOTIFF_TAGS]
        return [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags]

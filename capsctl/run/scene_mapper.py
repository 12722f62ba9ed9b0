"""A trained model of a scene's patches, as an object that maps whole scenes of H x W pixels."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsctl.data.bands.scales import clipping_warning
from capsctl.data.image_readers import BandReader, Source, place_of
from capsctl.data.scenes.patches import Raster, cut_patches, pixels_with_data
from capsctl.errors import UserError, counted
from capsctl.progress import track
from capsctl.run.classifier import Classifier, Images
from capsctl.run.trained import TrainedRun

log = logging.getLogger(__name__)

NO_DATA = -1  # in place of a class's number
_PATCHES_JUDGED = 64  # of a scene, for how familiar it is


class SceneMapper(Classifier):
    """Answers for every pixel of a scene, from the patch around it.

    A scene is a path, or an array with all its bands. Scenes keep their own sizes, so each method
    gives a list with an entry for each. Where a scene has no data, the figures are NaN.
    """

    def __init__(self, run: TrainedRun) -> None:
        super().__init__(run)
        bands = run.network.spec.bands
        assert bands is not None and bands.scene is not None
        self.bands, self.scene = bands, bands.scene

    def predict(self, images: Images) -> list[np.ndarray]:  # type: ignore[override]
        """Give each scene's map [H,W], in the values of the label map that the model learned."""
        return [self.in_map_values(self.answers(raster)) for raster in self._rasters(images)]

    def scores(self, images: Images) -> list[Tensor]:  # type: ignore[override]
        """Give every class's score at each pixel, [J,H,W]."""
        return self._for_each_pixel("scores", images)

    def probabilities(self, images: Images) -> list[Tensor]:  # type: ignore[override]
        """Give every class's probability at each pixel, [J,H,W]."""
        return self._for_each_pixel("probabilities", images)

    def values(self, images: Images) -> list[Tensor]:  # type: ignore[override]
        """Give a regression's prediction at each pixel, [1,H,W]."""
        return self._for_each_pixel("values", images)

    def capsules(self, images: Images) -> list[Tensor]:  # type: ignore[override]
        """Give every class's capsule at each pixel, [J,E,H,W]."""
        return self._for_each_pixel("capsules", images)

    def unfamiliarity(self, images: Images) -> Tensor:  # type: ignore[override]
        """Give each scene's distance [N] from the training data."""
        self.require_output("unfamiliarity")
        return torch.tensor([self.distance_of(raster) for raster in self._rasters(images)])

    def distance_of(self, raster: Raster) -> float:
        """Give the median distance from the training data of patches from all over a scene."""
        places = torch.from_numpy(np.flatnonzero(raster.has_data))
        some = places[torch.linspace(0, len(places) - 1, _PATCHES_JUDGED, dtype=torch.long)]
        patches = cut_patches(raster.levels, some, self.network.spec.size[0]) / 255
        return float(self.outputs_of(patches.to(self.device))["unfamiliarity"].median())

    def read(self, source: Source) -> Raster:
        """Read and scale a scene, and warn of what in it the model cannot judge."""
        place = place_of(source)
        cube = BandReader.of(self.network.config.data, self.bands.count).cube(source)
        raster = Raster.of(cube, self.bands, pixels_with_data(cube, self.bands, place))
        if missing := int((~raster.has_data).sum()):
            pixels = counted(missing, "pixel, which gets", "pixels, which get")
            log.warning(f"{place} has NaN or a no-data value at {pixels} no answer.")
        if warning := clipping_warning(raster.levels.numpy()):
            log.warning(f"{place}: {warning}")
        return raster

    def answers(self, raster: Raster) -> np.ndarray:
        """Give each pixel [H,W] its class's number or `NO_DATA`, or else its value or NaN."""
        has_classes, size = bool(self.scene.values), raster.has_data.shape
        found = np.full(size, NO_DATA, np.int32) if has_classes else np.full(size, np.nan, "f")
        for places, outputs in self._outputs(raster):
            said = self.task.predictions(outputs)
            found.flat[places.numpy()] = [one.index if has_classes else one.value for one in said]
        return found

    def in_map_values(self, answers: np.ndarray) -> np.ndarray:
        """Turn `answers` into what the label map would hold, in the smallest type that can."""
        if not self.scene.values:
            return answers
        values = np.array([*self.scene.values, self.scene.unlabelled])  # `NO_DATA` takes the last
        if (values % 1).any():
            return values.astype(np.float32)[answers]
        kind = np.result_type(*(np.min_scalar_type(int(value)) for value in values))
        return values.astype(kind)[answers]

    def _rasters(self, images: Any) -> Iterator[Raster]:
        for source in self._as_sources(images):  # type: ignore[union-attr]
            yield self.read(Path(source) if isinstance(source, str | os.PathLike) else source)  # type: ignore[arg-type]

    def _outputs(self, raster: Raster) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        """Run the network on one batch of patches after another, and give their places too."""
        places = torch.from_numpy(np.flatnonzero(raster.has_data))
        with track("Mapping", len(places)) as advance:
            for some in places.split(self.batch_size):
                patches = cut_patches(raster.levels, some, self.network.spec.size[0]) / 255
                outputs = self.outputs_of(patches.to(self.device))
                if not next(iter(outputs.values())).isfinite().all():
                    raise UserError("The model's answers are not finite. Its training diverged.")
                yield some, outputs
                advance(len(some))

    def _for_each_pixel(self, name: str, images: Images) -> list[Tensor]:
        shape, found = self.require_output(name).shape[1:], []
        for raster in self._rasters(images):
            whole = torch.full((raster.has_data.size, *shape), torch.nan)
            for places, outputs in self._outputs(raster):
                whole[places] = outputs[name]
            found.append(whole.movedim(0, -1).unflatten(-1, raster.has_data.shape))
        return found

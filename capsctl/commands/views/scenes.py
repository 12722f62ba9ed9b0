"""How a run on one scene is shown: as any run of its task, and also by maps of H x W pixels."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from capsctl.commands.check_data import collected_warnings
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.inputs import refuse_overwrite
from capsctl.commands.predict_scenes import ScenePredictor
from capsctl.commands.views.base import Chart, Report, Row, View
from capsctl.commands.views.classes import ClassView
from capsctl.commands.views.ordinal import OrdinalView
from capsctl.commands.views.regression import RegressionView
from capsctl.config import Config
from capsctl.data.own.catalog import SPLITS
from capsctl.data.own.targets import targets_for
from capsctl.data.scenes.areas import GAP
from capsctl.data.scenes.loading import load_scene, survey_scene
from capsctl.data.scenes.patches import PatchSplit
from capsctl.data.scenes.pixels import PixelCatalog
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset
from capsctl.errors import some_of
from capsctl.figures.canvas import Figure, check_format, save_figure
from capsctl.figures.scenes import Map, scene_picture, split_map
from capsctl.run.scene_mapper import NO_DATA, SceneMapper
from capsctl.tasks import ClassTask

_CLASSES_PRINTED = 5


class _SceneView(View):
    """What the views of a scene add to those of their tasks."""

    model_class = SceneMapper
    file_predictor = ScenePredictor

    @classmethod
    def check_data(cls, config: Config, preview: Path | None) -> Report:
        if preview is not None:
            check_format(preview)
            maps = filter(None, (config.data.scene.labels, config.data.scene.test_labels))
            refuse_overwrite(preview, map(Path, (str(config.data.path), *maps)))
        with collected_warnings() as warnings:
            surveyed = survey_scene(config.data)
            dataset = load_scene(surveyed, config.data, config.seed)
        catalog, spec = surveyed.catalog, dataset.spec
        assert spec.bands is not None
        if preview is not None:
            save_figure(_labels_and_splits(catalog, dataset), preview)
        rows = {name: split.rows.tolist() for name, split in dataset.splits.items()}
        members = {s: [catalog.items[row] for row in rows.get(s, ())] for s in SPLITS}
        return {
            "layout": catalog.notes,
            "task": spec.task,
            **targets_for(config.data).describe(spec, members),
            "multi_label": False,
            "counts": {split: len(members[split]) for split in SPLITS},
            "groups": {s: len({item.group for item in members[s]} - {None}) for s in SPLITS},
            "sizes": {"smallest": catalog.size, "largest": catalog.size, "used": spec.size},
            "used_as": "patches",
            "channels": spec.channels,
            "bands": spec.bands.model_dump(),
            "skipped": [],
            "duplicates": [],
            "warnings": warnings,
        }

    @classmethod
    def how_split(cls, config: Config, dataset: Dataset, usual: str) -> str:
        text = f"A sample is a labelled pixel, with the patch around it. {usual}"
        if config.data.scene.split == "area":
            text += " The groups are square blocks of the scene. Where capsctl made the cut, pixels"
            text += " whose patches would reach into another split were left out."
        return text

    def charts(self) -> dict[str, Chart]:
        return super().charts() | {"map": self._true_and_predicted}

    def _true_and_predicted(self, found: Evaluation) -> Figure:
        """Draw the scored pixels where they lie, with their labels and with the answers."""
        split, spec, (scores, targets) = (
            cast(PatchSplit, found.split),
            found.task.spec,
            found.scored,
        )
        if isinstance(found.task, ClassTask):
            scores = targets.new_tensor(found.task.answers(scores))
        size, places, name = split.levels.shape[:2], split.places, found.report["split"]
        panels = [
            _map_of(f"True, at the {name} pixels", size, places, targets, spec),
            _map_of("Predicted", size, places, scores, spec),
        ]
        return scene_picture(split.levels.cpu(), spec, panels)

    def plain_cells(self, row: Row) -> list[str]:
        files = [file for file in (row["map"], row["picture"]) if file]
        if "mean" in row:
            return [*files, f"mean {row['mean']:.5g}"]
        commonest = sorted(row["shares"].items(), key=lambda entry: -entry[1])
        shares = (f"{name}: {share:.1%}" for name, share in commonest if share)
        return [*files, some_of(shares, _CLASSES_PRINTED)]

    def csv_header(self, top_k: int | None) -> list[str]:
        if not isinstance(self.task, ClassTask):
            return ["map", "picture", "mean"]
        return ["map", "picture", *(f"share_{name}" for name in self.network.spec.classes)]

    def csv_cells(self, row: Row) -> list[object]:
        figures = [row["mean"]] if "mean" in row else row["shares"].values()
        return [row["map"] or "", row["picture"], *figures]


class SceneClassView(_SceneView, ClassView):
    """Shows a run that gives each pixel a class."""

    first_charts = (*ClassView.first_charts, "map")


class SceneOrdinalView(_SceneView, OrdinalView):
    """Shows a run that gives each pixel a grade."""

    first_charts = (*OrdinalView.first_charts, "map")


class SceneRegressionView(_SceneView, RegressionView):
    """Shows a run that gives each pixel a number."""

    first_charts = (*RegressionView.first_charts, "map")


SCENE_VIEWS: dict[str, type[View]] = {
    "classes": SceneClassView,
    "ordinal": SceneOrdinalView,
    "regression": SceneRegressionView,
}


def _map_of(title: str, size: Any, places: Tensor, answers: Tensor, spec: DataSpec) -> Map:
    """Put each sample's class number or value [n,1] at its place [n], in an otherwise blank map."""
    has_classes = not answers.is_floating_point()
    values = np.full(size, NO_DATA if has_classes else np.nan)
    values.flat[places.numpy()] = answers.flatten().cpu().numpy()
    return Map(title, values, spec.classes if has_classes else ())


def _labels_and_splits(catalog: PixelCatalog, dataset: Dataset) -> Figure:
    """Draw the scene, the labels of the pixels that are used, and the split of each."""
    splits = [cast(PatchSplit, dataset.splits[name]) for name in SPLITS if name in dataset.splits]
    numbers = np.full(catalog.size, NO_DATA)
    numbers.flat[catalog.places] = GAP
    for name, split in dataset.splits.items():
        numbers.flat[cast(PatchSplit, split).places.numpy()] = SPLITS.index(name)
    places = torch.cat([split.places for split in splits])
    targets = torch.cat([split.targets for split in splits])
    labels = _map_of("The labels that are used", catalog.size, places, targets, dataset.spec)
    return scene_picture(splits[0].levels, dataset.spec, [labels, split_map(numbers)])

"""How canonical capsules are shown. B clouds of P points in D dimensions, K parts."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor

from capsctl.commands import perturb
from capsctl.commands.captions import file_captions
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.inputs import ImageChoice, Input, tested_image
from capsctl.commands.predict_clouds import CloudPredictor
from capsctl.commands.views.base import Chart, Report, Row, View
from capsctl.commands.views.cloud_data import check_clouds, show_clouds
from capsctl.config import Config
from capsctl.data.batches import plain_batch, plain_batches
from capsctl.data.clouds.listing import list_shapes, source_of
from capsctl.data.draws import make_keys, uniform
from capsctl.data.holdout import balanced_order, limited
from capsctl.data.own.doubts import silenced
from capsctl.data.spec import DataSpec
from capsctl.data.split import Split
from capsctl.errors import UserError, counted, some_of
from capsctl.figures import clusters
from capsctl.figures.canvas import Figure, save_figure
from capsctl.figures.clouds import Coloured, cloud_rows
from capsctl.figures.console import say
from capsctl.figures.html import Details
from capsctl.figures.pictures import Caption
from capsctl.models.canonical import CanonicalCapsules
from capsctl.ops.rotations import degrees_between, uniform_rotations
from capsctl.run.canonicalizer import Canonicalizer
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

_SHAPES_SHOWN = 8
_SHAPES_COPIED, _COPIES = 4, 8
_DEGREES_BY_CHANCE = {2: 90, 3: 126}  # the mean angle of a random rotation, by its dimensions


class CanonicalView(View):
    """Draws each cloud's parts in colour, as it was given and in its canonical pose."""

    why_no_explanation = (
        "`explain` covers patches of an image, and this model takes shapes. `capsctl reconstruct` "
        "draws the parts that it finds."
    )
    first_charts = ("parts",)
    model_class = Canonicalizer
    predictor_class = CloudPredictor

    @property
    def model(self) -> CanonicalCapsules:
        return cast(CanonicalCapsules, self.network.encoder)

    @classmethod
    def check_data(cls, config: Config, preview: Path | None) -> Report:
        return check_clouds(config, preview)

    @classmethod
    def show_data(cls, report: Report) -> None:
        show_clouds(report)

    @classmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        if spec.labelled:
            log.info(f"Classes  {some_of(spec.classes, 12)}; only a probe learns from them")

    # `eval`.

    @classmethod
    def show_score(cls, report: Report) -> None:
        where = f"{report['data']}, {report['split']} ({counted(report['total'], 'shape')})"
        say(f"Chamfer distance of the redrawn clouds on {where}: {report['chamfer']:.4g}")
        say(
            f"Two turned copies of a shape end up {report['degrees_apart']:.0f}° apart on average "
            f"(median {report['median_degrees_apart']:.0f}°; by chance, "
            f"{_DEGREES_BY_CHANCE[report['dimensions']]}°)"
        )
        if report["probe_accuracy"] is not None:
            say(f"A linear probe on the features, with labels: {report['probe_accuracy']:.2%}")

    @classmethod
    def show_details(cls, report: Report) -> None:
        clusters.show_losses(report)

    def charts(self) -> dict[str, Chart]:
        return {"parts": lambda found: self._parts_of(found.split, _SHAPES_SHOWN, found.report)}

    def prediction_table(self, found: Evaluation) -> Iterator[Sequence[object]]:
        """Give each shape's class and the probe's, where those are known, and its own figures."""
        yield ["path", "label", "predicted", "chamfer", "degrees_apart"]
        spec, has_labels = self.network.spec, found.report["probe_accuracy"] is not None
        scores, targets = found.scored.scores.tolist(), found.scored.targets[:, 0].tolist()
        for name, (chamfer, degrees, probed), true in zip(
            found.names, scores, targets, strict=True
        ):
            label = spec.classes[true] if has_labels else ""
            predicted = spec.classes[int(probed)] if spec.labelled else ""
            yield [name, label, predicted, round(chamfer, 6), round(degrees, 1)]

    # `predict`.

    def inputs_in(self, paths: Sequence[Path]) -> list[Input]:
        found = []
        for path in paths:
            with silenced():
                catalog = list_shapes(path, self.run.config.data)
            for row, item in enumerate(catalog.items):
                found.append(Input(catalog.place(item.name), cast(Path, source_of(catalog, row))))
        return found

    def read(self, sources: Sequence[Any], invert: bool, drawing: bool) -> Tensor:
        return Canonicalizer(self.run).prepare(sources, invert=invert, drawing=drawing)

    def plain_cells(self, row: Row) -> list[str]:
        """Give the probe's class, how far the shape is turned, and the size of each part."""
        linear = torch.tensor(row["pose"])[None, :-1, :-1]
        turn = degrees_between(linear / linear[0, 0].norm(), torch.eye(linear.shape[1])[None])
        sizes: Counter[int] = Counter(row["parts"])
        counts = " ".join(str(sizes[part]) for part in range(self.model.config.capsules))
        cells = [f"turned by {float(turn):.0f}°", f"points in each part: {counts}"]
        return cells if row["label"] is None else [row["label"], *cells]

    def csv_header(self, top_k: int | None) -> list[str]:
        if top_k:
            raise UserError("This model gives parts, a pose and features. Leave out --top-k.")
        config, axes = self.model.config, self.network.spec.channels
        pose = [f"pose_{row}{column}" for row in range(axes) for column in range(axes + 1)]
        features = [f"feature_{n}" for n in range(config.capsules * (config.width + axes))]
        return ["label", *pose, *features]

    def csv_cells(self, row: Row) -> list[object]:
        features = [round(value, 5) for value in row["features"]]
        return [row["label"] or "", *np.ravel(row["pose"][:-1]).tolist(), *features]

    # `reconstruct`.

    def require_pictures(self) -> None:
        """Refuse nothing, as the parts' decoders are part of the model."""

    def test_reconstructions(self, count: int) -> Figure:
        return self._parts_of(self.run.split("test"), count)

    def _parts_of(self, split: Split, count: int, report: Report | None = None) -> Figure:
        """Draw some shapes of a split. A `report` of other data says whether that had labels."""
        clouds, names = self._some_of(split, count)
        if report is not None and report["probe_accuracy"] is None:
            names = [""] * len(names)
        return self._parts_picture(clouds, list(map(Caption, names)))

    def _some_of(self, split: Split, count: int) -> tuple[Tensor, list[str]]:
        """Give clouds [B,D,1,P] with their classes, which take turns."""
        spec = self.network.spec
        clouds, targets, _ = plain_batch(split, balanced_order(split.strata.cpu(), 0)[:count], spec)
        return clouds, [spec.classes[n] if spec.labelled else "" for n in targets[:, 0].tolist()]

    def own_reconstructions(self, images: Tensor, names: Sequence[str]) -> Figure:
        return self._parts_picture(images, file_captions(names))

    @torch.no_grad()
    def _parts_picture(self, clouds: Tensor, captions: Sequence[Caption]) -> Figure:
        found = self.model.canonicalize(clouds[:, :, 0])
        parts, drawn = found.parts.attention.argmax(1), self.model.redraw(found.parts)
        drawn_by = torch.arange(drawn.shape[2]).repeat_interleave(drawn.shape[3])
        rows = {
            "as given": Coloured(clouds[:, :, 0], parts),
            "canonical pose": Coloured(found.points, parts),
            "redrawn": Coloured(drawn.flatten(2), drawn_by.expand(len(drawn), -1)),
        }
        return cloud_rows(rows, captions, "Each colour is one capsule's part")

    # `perturb-dims` and `inspect`.

    def perturb_dims(
        self, choice: ImageChoice, steps: perturb.Steps, out: Path | None, principal: bool
    ) -> NoReturn:
        raise UserError(
            "`perturb-dims` redraws an image from a class capsule, and this model has parts of "
            "shapes. `capsctl inspect` shows what turning a shape does to them."
        )

    @torch.no_grad()
    def inspect(self, choice: ImageChoice, limit: int, out: Path | None) -> Report:
        """Measure the parts' sizes, and draw turned copies of shapes being brought to one pose."""
        run, spec = self.run, self.network.spec
        split = limited(run.split("test"), limit, run.config.seed)
        path = out / "copies.png" if out else run.figure_path("copies.png")
        save_figure(self._copies_picture(*self._chosen(choice, split)), path)
        batches = plain_batches(split, spec, default_batch_size(run.config))
        shares = [self.model.split(batch.images[:, :, 0]).attention.mean(2) for batch in batches]
        return {
            "run": run.name,
            "data": run.config.data.title,
            "images": len(split),
            "part_shares": torch.cat(shares).mean(0).tolist(),
            "figures": [str(path)],
        }

    def _chosen(self, choice: ImageChoice, split: Split) -> tuple[Tensor, list[str]]:
        """Give the clouds that the user's options choose, with their names."""
        if choice.file is not None:
            return self.read([choice.file], choice.invert, choice.drawing), [choice.file.name]
        if choice.index is not None:
            return tested_image(self.run, choice.index), [f"test shape {choice.index}"]
        if choice.class_name is not None:
            members = (split.targets == self.capsule_named(choice.class_name)).nonzero()[:, 0]
            if not len(members):
                raise UserError(f"No test shape is of the class '{choice.class_name}'.")
            split = split.select(members)
        return self._some_of(split, _SHAPES_COPIED)

    def _copies_picture(self, clouds: Tensor, names: Sequence[str]) -> Figure:
        """Give each cloud [B,D,1,P] a band of turned copies, over their canonical poses."""
        points = clouds[:, :, 0].repeat_interleave(_COPIES, dim=0)
        draws = uniform(make_keys(len(points), "copies"), 3, "turn").to(points.device)
        turn = uniform_rotations(draws, points.shape[1])
        found = self.model.canonicalize(turn @ points)
        in_all = found.rotation @ turn
        degrees = degrees_between(in_all, in_all[::_COPIES].repeat_interleave(_COPIES, dim=0))
        texts = [f"ends {angle:.0f}° from the first" for angle in degrees.tolist()]
        texts[::_COPIES] = names
        parts = found.parts.attention.argmax(1)
        rows = {
            "turned at random": Coloured(turn @ points, parts),
            "canonical pose": Coloured(found.points, parts),
        }
        title = "Turned copies of one shape should get the same parts, and end in one pose"
        return cloud_rows(rows, list(map(Caption, texts)), title, _COPIES)

    @classmethod
    def show_inspection(cls, report: Report) -> None:
        shares = report["part_shares"]
        say(f"{len(shares)} parts, with {min(shares):.0%} to {max(shares):.0%} of the points each")
        say("\n".join(report["figures"]))

    @torch.no_grad()
    def add_to_page(self, details: Details, found: Evaluation) -> None:
        details.add("reconstructions", self._parts_of(found.split, _SHAPES_SHOWN))
        details.add("poses", self._copies_picture(*self._some_of(found.split, _SHAPES_COPIED)))

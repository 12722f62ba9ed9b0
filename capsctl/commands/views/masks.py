"""How a run that draws masks is shown."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from capsctl.analysis import routing_stats
from capsctl.commands import perturb
from capsctl.commands.captions import file_captions
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.inputs import ImageChoice, Input
from capsctl.commands.predict_masks import MaskPredictor, images_and_volumes, telling_slice
from capsctl.commands.views.base import Chart, Report, Row, View, spread_evenly
from capsctl.commands.views.mask_capsules import close_up, perturbed
from capsctl.commands.views.mask_data import check_masks, show_masks
from capsctl.config import Config, flat_config
from capsctl.data.holdout import balanced_order, limited
from capsctl.data.image_readers import Source
from capsctl.data.kinds import kind_of
from capsctl.data.masks.spec import IGNORED, value_of
from capsctl.data.masks.split import MaskSplit
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, some_of
from capsctl.figures import masks as drawing
from capsctl.figures.canvas import Figure
from capsctl.figures.console import say, table
from capsctl.figures.html import Details
from capsctl.figures.painter import Grid
from capsctl.figures.pictures import Caption
from capsctl.models import Network
from capsctl.run.segmenter import Segmenter, drawn_objects
from capsctl.tasks import overlap, tiling
from capsctl.tasks.scoring import feed

log = logging.getLogger(__name__)

_AT_EACH_END = 5  # the worst cases that are drawn, and as many of the best


class MaskView(View):
    """Draws masks over their images, and gives Dice and IoU."""

    first_charts = ("overlays",)
    why_no_explanation = "A mask already shows where the model looked. Use `predict --preview`."
    model_class = Segmenter
    file_predictor = MaskPredictor

    @classmethod
    def check_data(cls, config: Config, preview: Path | None) -> Report:
        return check_masks(config, preview)

    @classmethod
    def show_data(cls, report: Report) -> None:
        show_masks(report)

    # During training.

    @classmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        masks = spec.masks
        assert masks is not None
        values = [str(value_of(code)) for code in masks.codes]
        if masks.threshold is not None:
            values = [f"below {masks.threshold:g}", f"from {masks.threshold:g}"]
        classes = zip(spec.classes, values, masks.shares, strict=True)
        listed = [f"{name} = {value} ({share:.1%})" for name, value, share in classes]
        ignored = "" if masks.ignored is None else f"; {value_of(masks.ignored)} is ignored"
        log.info(f"Classes  {len(listed)}: {some_of(listed, 12)}{ignored}")

    @classmethod
    def training_pictures(cls, network: Network, images: Tensor) -> dict[str, list[Tensor]]:
        inputs, kind = spread_evenly(images), kind_of(network.spec)
        shown, output = drawing.as_colour(kind.preview(inputs)), network(inputs)
        rows = {"masks": [shown.cpu(), drawing.overlay(shown, output.scores.argmax(1))]}
        if network.decoder is not None:
            drawn = network.task.draw(network, output)[:, 0]
            rows["reconstructions"] = [shown, drawing.as_colour(kind.preview_drawn(drawn))]
        return rows

    # `eval`.

    @classmethod
    def show_score(cls, report: Report) -> None:
        dice, iou = (drawing.with_interval(report, name) for name in ("dice", "iou"))
        where, count = f"{report['data']}, {report['split']}", report["total"]
        say(f"Dice on {where}: {dice}, the mean over {count:,} {report['unit']}s. IoU: {iou}")
        dice, iou = (drawing.with_interval(report, name) for name in ("pooled_dice", "pooled_iou"))
        say(f"With all pixels pooled, Dice: {dice}. IoU: {iou}")

    @classmethod
    def show_details(cls, report: Report) -> None:
        say()
        table(*drawing.class_table(report))
        say()
        for line in drawing.method_lines(report):
            say(f"{line}.")

    def charts(self) -> dict[str, Chart]:
        return {"overlays": self._worst_and_best}

    def _worst_and_best(self, found: Evaluation) -> Figure | None:
        """Draw the cases with the lowest and the highest Dice: truth, prediction and mistakes."""
        scores = overlap.image_dice(found.scored.scores)
        ranked = [at for at in scores.argsort(stable=True).tolist() if scores[at].isfinite()]
        if not ranked:
            return None
        if len(ranked) > 2 * _AT_EACH_END:
            ranked = ranked[:_AT_EACH_END] + ranked[-_AT_EACH_END:]
        columns = []
        for index in ranked:
            pixels, true = cast(MaskSplit, found.split).case(index)
            predicted, _ = tiling.predict_classes(found.model, pixels, true.shape[1:])
            at = telling_slice(true, predicted)
            masks = (drawing.mask_picture_of(mask[at]) for mask in (true, predicted))
            columns.append(
                (drawing.picture_of(pixels[at], self.network.spec, true.shape[1:]), *masks)
            )
        images, truths, predictions = map(torch.stack, zip(*columns, strict=True))
        rows = {
            "image": images,
            "true": drawing.overlay(images, truths),
            "predicted": drawing.overlay(images, predictions),
            "mistakes": drawing.mistakes(images, predictions, truths),
        }
        above = file_captions([found.names[index] for index in ranked])
        below = [Caption(f"Dice {scores[index]:.3f}") for index in ranked]
        title = f"The worst {found.report['unit']}s on the left, and the best on the right"
        has_ignored = bool((truths == IGNORED).any())
        return drawing.sheet(rows, above, below, title, found.task.spec.classes, has_ignored)

    def prediction_table(self, found: Evaluation) -> Iterator[Sequence[object]]:
        """Give each image's scores. `label` and `predicted` list the classes in its two masks."""
        names, counts = found.task.spec.classes[1:], found.scored.scores[:, 1:]
        per_class = [f"{figure}_{name}" for figure in ("dice", "iou") for name in names]
        yield ["path", "label", "predicted", "dice", "iou", *per_class]
        for path, row in zip(found.names, counts, strict=True):
            true, predicted = (
                "|".join(name for name, count in zip(names, row[:, at], strict=True) if count)
                for at in (2, 1)
            )
            dice, iou = overlap.dice_of(row), overlap.iou_of(row)
            values = [dice.nanmean(), iou.nanmean(), *dice, *iou]
            yield [
                path,
                true,
                predicted,
                *("" if v.isnan() else round(float(v), 6) for v in values),
            ]

    # `predict`.

    def plain_cells(self, row: Row) -> list[str]:
        objects = list(row["shares"].items())[1:]
        found = ", ".join(f"{name} {share:.1%}" for name, share in objects if share) or "nothing"
        return [row["mask"], found] if row["mask"] else [found]

    def csv_header(self, top_k: int | None) -> list[str]:
        return ["mask", *(f"share_{name}" for name in self.network.spec.classes)]

    def csv_cells(self, row: Row) -> list[object]:
        return [row["mask"] or "", *row["shares"].values()]

    # `reconstruct` and `perturb-dims`.

    def require_pictures(self) -> None:
        if self.network.decoder is None:
            why = "loss.reconstruction_weight=0" if self.run.config.has_capsules else "no capsules"
            raise UserError(
                f"This model has no decoder, as it has {why}. To see its masks, use "
                "`capsctl predict --preview`."
            )

    def inputs_in(self, paths: Sequence[Path]) -> list[Input]:
        return images_and_volumes(paths, self.run)

    def test_reconstructions(self, count: int) -> Figure:
        split = cast(MaskSplit, self.run.split("test"))
        chosen = balanced_order(split.strata.cpu(), 0)[:count].tolist()
        names = [self.run.dataset.items[int(split.rows[index])].name for index in chosen]
        return self._reconstructions((split.case(index).pixels for index in chosen), names)

    def file_reconstructions(self, files: Sequence[Input], invert: bool, drawing: bool) -> Figure:
        _refuse_drawing(drawing)
        cases = (self._read(file.source, invert) for file in files)
        return self._reconstructions(cases, [file.title for file in files])

    def _read(self, source: Source, invert: bool) -> np.ndarray:
        """Read an image or a volume as slices, at the size that the model works at."""
        model = Segmenter(self.run)
        return model.slice_format.resized(model.read(source, invert))

    def _reconstructions(self, cases: Iterator[np.ndarray], names: Sequence[str]) -> Figure:
        """Draw each case over its predicted mask, and over what the decoder makes of that."""
        columns, spec = [], self.network.spec
        for pixels in cases:
            classes, _ = tiling.predict_classes(self.network, pixels, pixels.shape[2:])
            at = telling_slice(classes)
            drawn = tiling.stitched(self.network, pixels, drawn_objects)[at]
            image = drawing.picture_of(pixels[at], spec)
            mask = drawing.overlay(image, drawing.mask_picture_of(classes[at]))
            copy = drawing.picture_of(
                (255 * drawn).byte().numpy(), spec, white=int(pixels[at].max())
            )
            columns.append((image, mask, copy))
        stacked = map(torch.stack, zip(*columns, strict=True))
        rows = dict(zip(("input", "predicted", "reconstruction"), stacked, strict=True))
        below = [Caption("")] * len(names)
        return drawing.sheet(rows, file_captions(names), below, "", self.network.spec.classes)

    def _perturbed(self, choice: ImageChoice, offsets: list[float], principal: bool) -> Grid:
        """Find the chosen class in the chosen image, and decode its capsules as they are moved."""
        _refuse_drawing(choice.drawing)
        number = None if choice.class_name is None else self.capsule_named(choice.class_name)
        if number == 0:
            raise UserError("The decoder draws no background. Choose another --class.")
        if choice.file is not None:
            pixels = self._read(choice.file, choice.invert)
        else:
            split, index = cast(MaskSplit, self.run.split("test")), choice.index or 0
            if not 0 <= index < len(split):
                raise UserError(f"--index must be from 0 to {len(split) - 1}, for this run's test.")
            pixels = split.case(index).pixels
        return perturbed(self.network, close_up(self.network, pixels, number), offsets, principal)

    def perturb_dims(
        self, choice: ImageChoice, steps: perturb.Steps, out: Path | None, principal: bool
    ) -> Path:
        offsets = steps.offsets(in_deviations=principal)
        self.require_pictures()
        out = perturb.picture_path(self.run, out, principal)
        grid = self._perturbed(choice, offsets, principal)
        if out.suffix.lower() == ".gif":
            self.painter.save_animation(grid, out)
        else:
            self.save_grid(grid, out)
        return out

    # `inspect` and `report`.

    def inspect(self, choice: ImageChoice, limit: int, out: Path | None) -> Report:
        """Score the same weights with uniform couplings, and with other numbers of iterations."""
        network, config = self.network, self.run.config
        if choice != ImageChoice():
            raise UserError("A model of masks is inspected on many images. Give no single one.")
        report = super().inspect(choice, limit, out)
        if not routing_stats.routing_layers(network):
            return report
        split = limited(self.run.split("test"), limit, config.seed)

        def dice(description: str) -> float:
            evaluator = self.task.evaluator(network)
            feed(evaluator, split, network.spec, 1, description)
            return overlap.mean_figures(evaluator.scored.scores)["dice"]

        report["dice"] = dice("Evaluating")
        with routing_stats.uniform_couplings(network):
            report["uniform_dice"] = dice("With uniform couplings")
        by_iterations = []
        for count in (1, 2, 3, 5) if "model.routing_iterations" in flat_config(config) else ():
            with routing_stats.iterating(network, count):
                by_iterations.append({"iterations": count, "dice": dice(f"Routing {count} times")})
        return report | {"dice_by_iterations": by_iterations}

    @classmethod
    def show_inspection(cls, report: Report) -> None:
        if "uniform_dice" in report:
            cls._show_routing(report)
        super().show_inspection(report)

    @staticmethod
    def _show_routing(report: Report) -> None:
        """Print the Dice of the same weights with other couplings and numbers of iterations."""
        rows = [("as trained", report["dice"]), ("uniform couplings", report["uniform_dice"])]
        rows += [
            (f"iterations: {r['iterations']}", r["dice"]) for r in report["dice_by_iterations"]
        ]
        say(f"The same weights on {report['images']:,} test images of {report['data']}:")
        table(["routing", "Dice"], [(name, f"{dice:.4f}") for name, dice in rows])
        say()

    def add_to_page(self, details: Details, found: Evaluation) -> None:
        details.table_title, details.table = "Each class", drawing.class_table(found.report)
        details.lines = drawing.method_lines(found.report)
        if figure := self._worst_and_best(found):
            details.add("overlays", figure)
        if self.network.decoder is not None:
            details.add("reconstructions", self.test_reconstructions(10))
            details.offsets = perturb.Steps().offsets(in_deviations=False)
            with suppress(UserError):  # the first test image may show no object
                grid = self._perturbed(ImageChoice(), details.offsets, False)
                details.perturbations = self.painter.frames(grid.images)


def _refuse_drawing(is_asked: bool) -> None:
    """Refuse `--drawing`, which only a model of classes takes."""
    if is_asked:
        raise UserError("--drawing is for models of classes, and this one draws masks.")

"""How a run that predicts numbers is shown."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.views.base import Chart, Report, Row, View
from capsctl.config import Config
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, some_of, suggest
from capsctl.figures import regression
from capsctl.figures.canvas import Figure, save_figure
from capsctl.figures.console import say, table
from capsctl.figures.html import Details
from capsctl.figures.names import short
from capsctl.figures.painter import Grid
from capsctl.figures.pictures import Caption
from capsctl.metrics import four_digits
from capsctl.models import Output
from capsctl.tasks import Task
from capsctl.tasks.regression import Regression

log = logging.getLogger(__name__)

_ERRORS_DRAWN = 20
_TARGETS_IN_A_CAPTION = 3
_CHANGE_THAT_MATTERS = 0.1  # in standard deviations of the target
_SPOILED_BY = {  # each key of data.augment, and the kind of target that it changes
    "rotate": "an angle",
    "shear": "an angle",
    "flip": "a direction",
    "translate": "a position",
    "shift": "a position",
    "scale": "a size",
    "brightness": "a brightness",
    "contrast": "a brightness",
    "gain": "an amplitude",
    "offset": "a level",
}


class RegressionView(View):
    """Shows errors in the targets' own units, and predicted values against true ones."""

    task: Regression
    answers_are = "targets"
    variance = "variance of the images"
    first_charts: ClassVar[tuple[str, ...]] = ("predicted", "mistakes")
    explanation = "Bright: covering this changes the predicted value the most"

    @classmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        each = zip(spec.classes, spec.target_mean, spec.target_std, strict=True)
        targets = [f"{name} (mean {four_digits(m)}, sd {four_digits(s)})" for name, m, s in each]
        log.info(f"Targets  {some_of(targets, 4)}")
        used = [key for key in _SPOILED_BY if getattr(config.data.augment, key)]
        if used and (config.train.fine_tune_steps or not config.model.is_staged):
            log.info(
                "Augment  Training changes each sample at random, and leaves its target alone:"
            )
            for key in used:
                off = "false" if key == "flip" else "0"
                advice = f"if the target is {_SPOILED_BY[key]}, set data.augment.{key}={off}"
                log.info(f"         {advice}")

    # `eval`.

    @classmethod
    def show_score(cls, report: Report) -> None:
        where = f"{report['data']}, {report['split']}"
        images = f"{report['total']:,} {report.get('input', 'images')}"
        if "groups" in report:
            images += f" in {report['groups']:,} groups"
        if len(report["targets"]) > 1:
            r2 = regression.with_interval(report, "r2", f"{images}; 95% interval ")
            say(f"Mean R2 of {len(report['targets'])} targets on {where}: {r2}")
        for row in report["per_target"]:
            error = regression.with_interval(row, "mae", f"{images}; 95% interval ")
            baseline = four_digits(row["baseline_mae"])
            say(f"Mean absolute error of {row['target']} on {where}: {error}")
            say(f"Always answering the training mean would give {baseline}")

    @classmethod
    def show_details(cls, report: Report) -> None:
        say()
        table(*regression.target_cells(report))

    def charts(self) -> dict[str, Chart]:
        return {
            "predicted": lambda found: regression.predicted_chart(found.report, *found.scored),
            "mistakes": self._worst_errors,
        }

    def _worst_errors(self, found: Evaluation) -> Figure | None:
        worst = cast(Regression, found.task).worst_errors(found.scored, _ERRORS_DRAWN)
        return self.worst_sheet(found, worst, "The largest errors")

    def prediction_table(self, found: Evaluation) -> Iterator[Sequence[object]]:
        """Several targets are joined by a bar, and then each has three columns of its own."""
        names = found.task.spec.classes
        kinds = ("label", "predicted", "error")
        if len(names) == 1:
            yield ["path", *kinds]
        else:
            yield ["path", "label", "predicted", *(f"{k}_{name}" for name in names for k in kinds)]
        predictions, targets = (column.numpy() for column in found.scored)
        for path, true, predicted in zip(found.names, targets, predictions, strict=True):
            each = np.stack([true, predicted, predicted - true], axis=1).ravel()
            if len(names) == 1:
                yield [path, *each]
            else:
                yield [path, "|".join(map(str, true)), "|".join(map(str, predicted)), *each]

    def true_captions(self, targets: Tensor) -> list[Caption]:
        return [_caption("true", row) for row in targets.tolist()]

    def predicted_captions(
        self, task: Task, scores: Tensor, targets: Tensor | None = None
    ) -> list[Caption]:
        return [_caption("pred", row) for row in scores.tolist()]

    # `predict`.

    def prediction_rows(self, outputs: Mapping[str, Tensor], top_k: int | None) -> list[Row]:
        return [{"value": p.value, "values": p.values} for p in self.task.predictions(outputs)]

    def plain_cells(self, row: Row) -> list[str]:
        return list(map(str, row["values"].values()))

    def csv_header(self, top_k: int | None) -> list[str]:
        if top_k is not None:
            raise UserError("--top-k ranks classes, and this model predicts numbers.")
        names = self.task.spec.classes
        return ["value"] if len(names) == 1 else [f"value_{name}" for name in names]

    def csv_cells(self, row: Row) -> list[object]:
        return list(row["values"].values())

    # Looking inside.

    def capsule_named(self, name: str) -> int:
        if name not in (names := self.task.spec.classes):
            raise UserError(f"--class names a target here, not '{name}'. {suggest(name, names)}")
        return names.index(name)

    @torch.no_grad()
    def save_grid(self, grid: Grid, out: Path) -> None:
        """Save the grid, and note how far each row's last column moves the predicted value."""
        name = short(self.task.spec.classes[grid.capsule], 30)
        notes = [f"{name} {four_digits(change, '+')}" for change in self._value_changes(grid)]
        save_figure(self.painter.perturbations(grid, name, notes), out)

    def _value_changes(self, grid: Grid) -> list[float]:
        """Give the change in the target for the largest step along each of the grid's directions.

        The head is linear, so that change is the same from any image.
        """
        count, dim = len(self.task.capsule_names), grid.directions.shape[1]
        capsules = grid.directions.new_zeros(1 + len(grid.directions), count, dim)
        capsules[1:, grid.capsule] = grid.offsets[-1] * grid.directions
        scores = capsules.new_zeros(capsules.shape[:2])
        values = self.network.read_out(Output(scores, capsules)).scores[:, grid.capsule]
        return (values[1:] - values[0]).tolist()

    def explained_caption(self, capsule: int, score: float) -> Caption:
        return Caption(f"{short(self.task.spec.classes[capsule])}\n{four_digits(score)}")

    def heat(self, falls: Tensor, capsule: int) -> Tensor:
        return falls.abs() / (_CHANGE_THAT_MATTERS * self.task.spec.target_std[capsule])

    def add_to_page(self, details: Details, found: Evaluation) -> None:
        details.table_title = f"Each target, on {found.report['total']:,} test images"
        details.table = regression.target_cells(found.report)
        super().add_to_page(details, found)


def _caption(prefix: str, values: list[float]) -> Caption:
    """Write the first few targets' values, each on a line of its own."""
    return Caption(f"{prefix} " + "\n".join(map(four_digits, values[:_TARGETS_IN_A_CAPTION])))

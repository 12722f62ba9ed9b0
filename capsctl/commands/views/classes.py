"""How a run that answers with classes is shown."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

from torch import Tensor

from capsctl.analysis.routing_stats import routing_layers
from capsctl.commands.captions import classes_caption
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.inputs import ImageChoice
from capsctl.commands.inspect import inspect_routing
from capsctl.commands.views.base import Chart, Report, Row, View
from capsctl.config import Config
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, some_of
from capsctl.figures import charts, class_text, curves, diagnostics
from capsctl.figures.canvas import Figure
from capsctl.figures.console import say, table
from capsctl.figures.html import Details
from capsctl.figures.pictures import Caption
from capsctl.metrics import ACCURACY
from capsctl.tasks import ClassTask, Scored, Task

log = logging.getLogger(__name__)

_MISTAKES_DRAWN = 20


class ClassView(View):
    """Shows accuracy, confusion and the curves of each class, and what routing does."""

    task: ClassTask
    first_charts: ClassVar[tuple[str, ...]] = ("confusion", "mistakes")

    @classmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        log.info(f"{cls.answers_are.title():<9}{len(spec.classes)}: {some_of(spec.classes, 12)}")

    # `eval`.

    @classmethod
    def show_score(cls, report: Report) -> None:
        where = f"{report['data']}, {report['split']}"
        say(f"Accuracy on {where}: {class_text.accuracy_line(report)}")
        if familiar := report.get("familiar"):
            line = class_text.accuracy_line(familiar)
            say(f"Accuracy on familiar images, as in training: {line}")

    @classmethod
    def show_details(cls, report: Report) -> None:
        cls.show_each_class(report)
        say()
        table(*class_text.diagnostic_cells(report))
        say("\n".join(["", *class_text.diagnostic_lines(report)]))
        class_text.show_robustness(report)

    @classmethod
    def show_each_class(cls, report: Report) -> None:
        """Print the means over the classes, and a row for each."""
        class_text.show_classes(report)

    @classmethod
    def comparison_cells(cls, report: Report) -> dict[str, str]:
        """Add the accuracies on familiar, attacked and scrambled images, where there are any."""
        cells = super().comparison_cells(report)
        if "familiar" in report:
            cells["familiar"] = ACCURACY.format(report["familiar"]["accuracy"])
        if attack := report.get("attack"):
            for point in attack["results"]:
                name = f"{attack['method']} {point['epsilon']:g}"
                cells[name] = ACCURACY.format(point["accuracy"])
        if scramble := report.get("scramble"):
            cells["scrambled"] = ACCURACY.format(scramble["accuracy"])
            cells["score drop"] = f"{scramble['true_score_drop']:.3f}"
        return cells

    def charts(self) -> dict[str, Chart]:
        return {
            "confusion": _confusion,
            "mistakes": self._mistakes,
            "roc": lambda found: curves.roc_chart(_columns(found)),
            "precision-recall": lambda found: curves.precision_recall_chart(_columns(found)),
            "reliability": lambda found: curves.reliability_chart(found.report),
        }

    def _mistakes(self, found: Evaluation) -> Figure | None:
        """Draw the images that the model got most wrong."""
        worst = cast(ClassTask, found.task).worst_mistakes(found.scored, _MISTAKES_DRAWN)
        return self.worst_sheet(found, worst, "The worst mistakes")

    def prediction_table(self, found: Evaluation) -> Iterator[Sequence[object]]:
        """Give each image's true and predicted classes, joined by bars, and all probabilities."""
        task, (scores, targets) = cast(ClassTask, found.task), found.scored
        classes = task.spec.classes

        def joined(numbers: list[int]) -> str:
            return "|".join(classes[number] for number in numbers)

        yield ["path", "label", "predicted", *(f"p_{name}" for name in classes)]
        answers = task.answers(scores, targets)
        truths = task.truths(targets) if found.has_targets else [[] for _ in answers]
        rows = zip(found.names, truths, answers, task.probabilities(scores), strict=True)
        for name, truth, answer, probabilities in rows:
            numbers = [f"{probability:.6g}" for probability in probabilities.tolist()]
            yield [name, joined(truth), joined(answer), *numbers]

    def true_captions(self, targets: Tensor) -> list[Caption]:
        classes = self.task.spec.classes
        return [Caption(classes_caption("true", classes, row)) for row in self.task.truths(targets)]

    def predicted_captions(
        self, task: Task, scores: Tensor, targets: Tensor | None = None
    ) -> list[Caption]:
        """Write each image's predicted classes and their scores, and mark the wrong answers."""
        task = cast(ClassTask, task)
        wrong = [False] * len(scores)
        if targets is not None:
            wrong = (~task.correct(Scored(scores, targets))).tolist()
        captions = []
        answers = task.answers(scores, targets)
        for row, own, is_wrong in zip(answers, scores.cpu(), wrong, strict=True):
            names = classes_caption("pred", task.spec.classes, row)
            captions.append(Caption(names + _scores_caption(own[row].tolist()), is_wrong))
        return captions

    # `predict`.

    def _guesses(self, top_k: int | None) -> int:
        """Say how many classes to give: by default, as many as an image has objects."""
        return min(top_k or self.task.spec.objects, len(self.task.spec.classes))

    def prediction_rows(self, outputs: Mapping[str, Tensor], top_k: int | None) -> list[Row]:
        """Give each image's best class, and under "top_k" all its guesses if there are several."""
        spec, rows = self.task.spec, []
        for scores, probabilities in zip(outputs["scores"], outputs["probabilities"], strict=True):
            guesses = [
                {
                    "label": spec.classes[number],
                    "score": round(float(scores[number]), 6),
                    "probability": round(float(probabilities[number]), 6),
                }
                for number in scores.topk(self._guesses(top_k)).indices.tolist()
            ]
            row: Row = guesses[0] | {"calibrated": spec.calibration is not None}
            if len(guesses) > 1:
                row["top_k"] = guesses
            rows.append(row)
        return rows

    def plain_cells(self, row: Row) -> list[str]:
        return [f"{guess['label']}\t{guess['score']:.3f}" for guess in row.get("top_k", [row])]

    def csv_header(self, top_k: int | None) -> list[str]:
        return self.csv_columns(self._guesses(top_k))

    def csv_columns(self, guesses: int) -> list[str]:
        """Name the columns for so many guesses. New ones go last, as scripts may count them."""
        endings = ["", *(f"_{rank}" for rank in range(2, guesses + 1))]
        answers = [name + ending for ending in endings for name in ("label", "score")]
        return [*answers, *(f"probability{ending}" for ending in endings), "calibrated"]

    def csv_cells(self, row: Row) -> list[object]:
        guesses, cells = row.get("top_k", [row]), dict(row)
        for rank, guess in enumerate(guesses[1:], start=2):
            cells |= {f"{name}_{rank}": value for name, value in guess.items()}
        return [cells[name] for name in self.csv_columns(len(guesses))]

    # Looking inside.

    def pick(self, choice: ImageChoice) -> tuple[Tensor, int]:
        """Pick as any view does, but a named class picks its first test image."""
        if choice.class_name is not None:
            number, split = self.capsule_named(choice.class_name), self.run.split("test")
            matches = split.scene.has_class(split.targets, number).nonzero()
            if not len(matches):
                raise UserError(f"No test image has the class '{choice.class_name}'. Use --image.")
            choice = replace(choice, index=int(matches[0]))
        return super().pick(choice)

    def explained_caption(self, capsule: int, score: float) -> Caption:
        name = classes_caption("for", self.task.spec.classes, [capsule])
        return Caption(name + _scores_caption([score]))

    def inspect(self, choice: ImageChoice, limit: int, out: Path | None) -> Report:
        if not routing_layers(self.network):
            log.info("This model has no routing to inspect, so it is only scored when disturbed.")
            return super().inspect(choice, limit, out)
        routing = inspect_routing(
            self.run, self.task, self.painter, self.pick(choice)[0], limit, out
        )
        report = super().inspect(ImageChoice(), limit, out)
        return report | routing | {"figures": routing["figures"] + report["figures"]}

    @classmethod
    def show_inspection(cls, report: Report) -> None:
        if "couplings" in report:
            diagnostics.show_inspection(report)
        super().show_inspection(report)

    def add_to_page(self, details: Details, found: Evaluation) -> None:
        if found.has_targets:
            details.table_title = f"Each class, on {found.report['total']:,} test images"
            details.table = class_text.diagnostic_cells(found.report)
            details.lines = class_text.diagnostic_lines(found.report)
        super().add_to_page(details, found)


def _scores_caption(scores: list[float]) -> str:
    """Write the lines that follow the classes in a caption. A bare score reads as a probability."""
    if not scores:
        return ""
    heading = "score " if len(scores) == 1 else "scores\n"
    return f"\n{heading}" + ", ".join(f"{score:.2f}" for score in scores[:3])


def _confusion(found: Evaluation) -> Figure:
    """Draw the confusion matrix."""
    return charts.confusion_chart(found.report["confusion"], found.task.spec.classes)


def _columns(found: Evaluation) -> dict[str, Any]:
    """Give each class's truths and scores under its name, for the curves."""
    task = cast(ClassTask, found.task)
    return dict(zip(task.spec.classes, task.columns(found.scored), strict=True))

"""How a run with any number of labels in an image is shown."""

from collections.abc import Mapping

from torch import Tensor

from capsctl.commands.views.base import Chart, Report, Row
from capsctl.commands.views.classes import ClassView
from capsctl.figures import class_text
from capsctl.figures.console import say


class MultiLabelView(ClassView):
    """Shows sets of labels, for which there is no confusion matrix."""

    answers_are = "labels"
    first_charts = ("mistakes",)

    @classmethod
    def show_score(cls, report: Report) -> None:
        super().show_score(report)
        precision = class_text.decimal(report["mean_average_precision"])
        say(f"That counts exactly right sets of labels. Mean average precision: {precision}")

    @classmethod
    def show_each_class(cls, report: Report) -> None:
        class_text.show_labels(report)

    @classmethod
    def comparison_cells(cls, report: Report) -> dict[str, str]:
        precision = class_text.decimal(report["mean_average_precision"])
        return super().comparison_cells(report) | {"mAP": precision}

    def charts(self) -> dict[str, Chart]:
        return {name: chart for name, chart in super().charts().items() if name != "confusion"}

    def prediction_rows(self, outputs: Mapping[str, Tensor], top_k: int | None) -> list[Row]:
        rows = super().prediction_rows(outputs, top_k)
        for row, labels in zip(rows, self.task.label_sets(outputs["scores"]), strict=True):
            row["labels"] = labels
        return rows

    def plain_cells(self, row: Row) -> list[str]:
        return super().plain_cells(row) if "top_k" in row else [", ".join(row["labels"]) or "-"]

    def csv_columns(self, guesses: int) -> list[str]:
        columns = super().csv_columns(guesses)
        columns.insert(columns.index("probability"), "labels")
        return columns

    def csv_cells(self, row: Row) -> list[object]:
        return super().csv_cells(row | {"labels": "|".join(row["labels"])})

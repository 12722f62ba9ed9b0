"""How a run on signals is shown: as its task's view shows it, but with curves and windows."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsctl.commands.check_data import collected_warnings, draw_preview
from capsctl.commands.inputs import Input
from capsctl.commands.predict_signals import SignalPredictor, signals_in
from capsctl.commands.views.base import Report, View
from capsctl.commands.views.classes import ClassView
from capsctl.commands.views.multi_label import MultiLabelView
from capsctl.commands.views.ordinal import OrdinalView
from capsctl.commands.views.regression import RegressionView
from capsctl.config import Config
from capsctl.data.kinds import kind_of
from capsctl.data.loading import with_statistics
from capsctl.data.own.catalog import SPLITS, Item
from capsctl.data.own.targets import targets_for
from capsctl.data.signals.blocks import Block
from capsctl.data.signals.loading import load_signals, survey_signals
from capsctl.data.signals.recordings import Recording
from capsctl.data.signals.wording import speaking_of_signals
from capsctl.data.split import Dataset
from capsctl.errors import UserError, counted
from capsctl.figures.console import say
from capsctl.figures.data_check import show_counts
from capsctl.figures.signals import CurvePainter
from capsctl.run.signal_classifier import SignalClassifier, refuse_options_of_images


class _OfSignals(View):
    """What the views of signals share, whatever their task."""

    painter_class = CurvePainter
    model_class = SignalClassifier
    predictor_class = SignalPredictor

    @classmethod
    def check_data(cls, config: Config, preview: Path | None) -> Report:
        with collected_warnings() as warnings, speaking_of_signals():
            surveyed = survey_signals(config.data)
            dataset = load_signals(surveyed, config.data, config.data.seed_of_splits(config.seed))
        catalog, spec = surveyed.catalog, dataset.spec
        assert spec.signals is not None
        if preview is not None:
            draw_preview(catalog, dataset, CurvePainter(with_statistics(dataset).spec), preview)
        members: dict[str, list[Item]] = {split: [] for split in SPLITS}
        for name, split in dataset.splits.items():
            members[name] = [dataset.items[row] for row in split.rows.tolist()]
        groups = {item.group for item in catalog.items} - {None}
        return {
            "layout": catalog.notes,
            "task": spec.task,
            "input": spec.input,
            **targets_for(config.data).describe(spec, members),
            "multi_label": spec.multi_label,
            "recordings": len(catalog.items),
            "counts": {split: len(members[split]) for split in SPLITS},
            "groups": {s: len({item.group for item in members[s]} & groups) for s in SPLITS},
            "sizes": {
                "smallest": (1, spec.signals.shortest),
                "largest": (1, spec.signals.longest),
                "used": spec.size,
            },
            "channels": spec.channels,
            "sample": kind_of(spec).describe(),
            "files": [
                {"path": catalog.place(i.name), "split": s, "labels": i.labels, "group": i.group}
                for s in SPLITS
                for i in members[s]
            ],
            "skipped": [
                {"path": catalog.place(n), "reason": r} for n, r in catalog.skipped.items()
            ],
            "duplicates": list(csv.DictReader(io.StringIO(dataset.duplicates))),
            "warnings": warnings,
        }

    @classmethod
    def show_data(cls, report: Report) -> None:
        shortest, longest, window = (size[1] for size in report["sizes"].values())
        lengths = " to ".join(f"{length:,}" for length in dict.fromkeys([shortest, longest]))
        for note in report["layout"]:
            say(f"Layout   {note}")
        count, used = report["recordings"], report["sample"]
        say(f"Signals  {count:,}, each {lengths} samples long, used as {used}")
        skipped = counted(len(report["skipped"]), "file")
        say(f"Skipped  {skipped}. Duplicates: {len(report['duplicates']):,}\n")
        show_counts(report, "windows" if longest > window else "signals")

    @classmethod
    def how_split(cls, config: Config, dataset: Dataset, usual: str) -> str:
        assert dataset.spec.signals is not None
        is_block = [Block.named(name) is not None for name in dataset.assignments or {}]
        sentences = [] if all(is_block) else [usual]
        if any(is_block):
            sentences.append(
                "A class's only recording was split by time, with gaps of one window. What was "
                "held out was its end, or with folds each part in turn."
            )
        if dataset.spec.signals.longest > dataset.spec.size[1]:
            sentences.append("Recordings were then cut into windows, and each counts as a sample.")
        return " ".join(sentences)

    def inputs_in(self, paths: Sequence[Path]) -> list[Input]:
        """List the recordings. A long one gives the window whose answer is most like its own."""
        model, found = SignalClassifier(self.run), []
        for file in signals_in(paths, model.signal_format):
            try:
                windows = model.windows(file.source, file.name)
            except UserError:  # the command reports it when it reads it
                found.append(file)
                continue
            chosen = model.typical_window(windows)
            names, start = [file.name, file.title], windows.starts[chosen]
            if len(windows.starts) > 1:
                names = [Block(n, start, start + self.network.spec.size[1]).name for n in names]
            found.append(Input(names[0], windows.values[chosen], names[1]))
        return found

    def read(self, sources: Sequence[Any], invert: bool, drawing: bool) -> Tensor:
        """Give the windows that `inputs_in` chose, and choose one of any other recording."""
        refuse_options_of_images(invert, drawing)
        model, chosen = SignalClassifier(self.run), []
        for source in sources:
            if isinstance(source, Path | Recording):
                windows = model.windows(source, str(source) if isinstance(source, Path) else "It")
                source = windows.values[model.typical_window(windows)]
            chosen.append(source)
        return torch.stack(chosen).to(model.device)


class _Classes(_OfSignals, ClassView):
    """Shows signals of one class each."""


class _MultiLabel(_OfSignals, MultiLabelView):
    """Shows signals with any number of labels."""


class _Ordinal(_OfSignals, OrdinalView):
    """Shows signals of ordered classes."""


class _Regression(_OfSignals, RegressionView):
    """Shows signals with numbers to predict."""


SIGNAL_VIEWS: dict[str, type[View]] = {
    "classes": _Classes,
    "multi_label": _MultiLabel,
    "ordinal": _Ordinal,
    "regression": _Regression,
}

"""What every view provides, and what most of them share. B images, J capsules."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.commands import perturb
from capsctl.commands.captions import file_captions
from capsctl.commands.check_data import check_data
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.inputs import ImageChoice, Input, expand_paths, tested_image
from capsctl.commands.predict import Predictor
from capsctl.commands.predict_masks import MaskPredictor
from capsctl.commands.predict_scenes import ScenePredictor
from capsctl.commands.robustness import inspect_robustness
from capsctl.config import Config
from capsctl.data.batches import plain_batch
from capsctl.data.holdout import balanced_order
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset
from capsctl.errors import UserError, suggest
from capsctl.figures import pictures
from capsctl.figures.canvas import Figure, save_figure
from capsctl.figures.console import say
from capsctl.figures.data_check import show_data
from capsctl.figures.html import Details
from capsctl.figures.names import short
from capsctl.figures.painter import Grid, Painter
from capsctl.figures.pictures import Caption
from capsctl.figures.robustness import show_robustness
from capsctl.metrics import METRICS
from capsctl.models import Network, Output
from capsctl.run.classifier import Classifier
from capsctl.run.trained import TrainedRun
from capsctl.tasks import Task

log = logging.getLogger(__name__)

Report = dict[str, Any]  # what `eval --json` prints
Row = dict[str, Any]  # what `predict --json` prints of one image
Chart = Callable[[Evaluation], Figure | None]

_IMAGES_IN_TENSORBOARD = 12


class View(ABC):
    """Shows one kind of run to a person."""

    answers_are: ClassVar[str] = "classes"  # what `spec.classes` are called
    variance: ClassVar[str] = "variance within a class"  # that a decoder may explain
    first_charts: ClassVar[tuple[str, ...]] = ()  # those of `charts` that a training draws
    explanation: ClassVar[str] = "Bright: covering this lowers the class's score the most"
    why_no_explanation: ClassVar[str | None] = None  # if `capsctl explain` has nothing to map
    model_class: ClassVar[type[Classifier]] = Classifier  # what `capsctl.load` gives
    painter_class: ClassVar[type[Painter]] = Painter  # what draws the samples
    predictor_class: ClassVar[type[Predictor]] = Predictor  # what `predict` runs...
    file_predictor: ClassVar[type[MaskPredictor | ScenePredictor] | None] = (
        None  # ...unless answers are files
    )

    def __init__(self, run: TrainedRun) -> None:
        self.run, self.network, self.task = run, run.network, run.task
        self.painter = self.painter_class(run.network.spec)

    # `check-data`.

    @classmethod
    def check_data(cls, config: Config, preview: Path | None) -> Report:
        """Load the data as a new run would, and report how each file was understood."""
        return check_data(config, preview)

    @classmethod
    def show_data(cls, report: Report) -> None:
        """Print what `check_data` found."""
        show_data(report)

    @classmethod
    def how_split(cls, config: Config, dataset: Dataset, usual: str) -> str:
        """Say for a study's Methods how the data was split, given the `usual` sentences."""
        return usual

    # During training.

    @classmethod
    @abstractmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        """Log what a training is about to learn."""

    @classmethod
    def training_pictures(cls, network: Network, images: Tensor) -> dict[str, list[Tensor]]:
        """Give named rows of images [B,C,H,W] for TensorBoard."""
        if network.decoder is None:
            return {}
        shown = spread_evenly(images)
        drawn = network.task.draw(network, network(shown)).sum(1).clamp(max=1)
        return {"reconstructions": cls.painter_class(network.spec).thumbnails(shown, drawn)}

    # `eval`.

    @classmethod
    def decoder_verdict(cls, share: float) -> str:
        """Say how well the decoder draws. Below zero, it errs more than an average image would."""
        if round(share, 2) <= 0:
            return "The decoder has not learned to draw yet"
        return f"The decoder explains {share:.0%} of the {cls.variance}"

    @classmethod
    def show_headline(cls, report: Report) -> None:
        """Print the main result, and all that must be said beside it."""
        cls.show_score(report)
        if count := report.get("training_images"):
            say(f"This is no fair test: {count:,} of the images were trained on.")
        if "aids" in report:
            say(f"With {' and '.join(report['aids'])}")
        if (share := report.get("explained_variance")) is not None:
            say(cls.decoder_verdict(share))
        for caution in report.get("cautions", ()):
            say(caution)
        for warning in report.get("warnings", ()):
            log.warning(warning)

    @classmethod
    @abstractmethod
    def show_score(cls, report: Report) -> None:
        """Print the headline figure in a line or two."""

    @classmethod
    @abstractmethod
    def show_details(cls, report: Report) -> None:
        """Print the rest of an evaluation."""

    @classmethod
    def comparison_cells(cls, report: Report) -> dict[str, str]:
        """Give one run's columns of `eval --compare`."""
        metric = METRICS[report["metric"]["name"]]
        ends = report.get(f"{metric.name}_95") or report.get("interval_95") or ()
        cells = {
            "run": report["runs"][0],
            "data": report["data"],
            metric.title: metric.format(report["metric"]["value"]),
            "95% interval": " to ".join(map(metric.format, ends)) or "-",
            "images": f"{report['total']:,}",
        }
        if "aids" in report:
            cells["with"] = ", ".join(report["aids"])
        return cells

    def charts(self) -> dict[str, Chart]:
        """Name the figures of an evaluation. Each gives None if it has nothing to show."""
        return {}

    def prediction_table(self, found: Evaluation) -> Iterator[Sequence[object]]:
        """Give the header of `eval --predictions`, and then a row for each image."""
        raise UserError("This model gives no answer for a whole sample. Leave out --predictions.")

    def worst_sheet(self, found: Evaluation, worst: Tensor, title: str) -> Figure | None:
        """Draw these of an evaluation's images, each with its name, truth and prediction."""
        if not len(worst):
            return None
        scores, targets = (column[worst] for column in found.scored)
        files = file_captions([found.names[index] for index in worst.tolist()])
        truths = self.true_captions(targets)
        above = [Caption(f"{a.text}\n{b.text}") for a, b in zip(files, truths, strict=True)]
        below = self.predicted_captions(found.task, scores, targets)
        images = plain_batch(found.split, worst, found.task.spec).images
        return self.painter.rows({"": images}, above, below, title)

    def true_captions(self, targets: Tensor) -> list[Caption]:
        """Write each image's right answer."""
        return [Caption("")] * len(targets)

    def predicted_captions(
        self, task: Task, scores: Tensor, targets: Tensor | None = None
    ) -> list[Caption]:
        """Write each image's predicted answer. With `targets`, a wrong one may be marked."""
        return [Caption("")] * len(scores)

    # `predict`. A view of a model that reads no files needs none of these.

    def prediction_rows(self, outputs: Mapping[str, Tensor], top_k: int | None) -> list[Row]:
        """Turn a task's outputs into what `predict --json` says of each image."""
        raise NotImplementedError

    def plain_cells(self, row: Row) -> list[str]:
        """Give what `predict` prints after an image's path."""
        raise NotImplementedError

    def csv_header(self, top_k: int | None) -> list[str]:
        """Name the columns of `predict --csv` that follow the path."""
        raise NotImplementedError

    def csv_cells(self, row: Row) -> list[object]:
        """Fill those columns for one image."""
        raise NotImplementedError

    # `reconstruct`.

    def require_pictures(self) -> None:
        """Refuse a run that cannot draw."""
        self.network.require_decoder()

    def reconstruction_rows(
        self, images: Tensor, output: Output, targets: Tensor | None
    ) -> dict[str, Tensor]:
        """Give named rows of pictures. `targets` only decide which digit of a pair is red."""
        drawn = self.network.drawing_scale.to_units(self.task.draw(self.network, output, targets))
        return {"input": images, "reconstruction": pictures.red_and_green(drawn)}

    @torch.no_grad()
    def test_reconstructions(self, count: int) -> Figure:
        """Draw test images, with the strata taking turns, and not by how well they do."""
        split = self.run.split("test")
        chosen = balanced_order(split.strata.cpu(), 0)[:count]
        images, targets, _ = plain_batch(split, chosen, self.network.spec)
        output = self.network.classify(images)
        return self.painter.rows(
            self.reconstruction_rows(images, output, targets),
            self.true_captions(targets),
            self.predicted_captions(self.task, output.scores, targets),
        )

    def inputs_in(self, paths: Sequence[Path]) -> list[Input]:
        """List the samples in the files and folders that the user gave."""
        return list(expand_paths(paths, self.network))

    def read(self, sources: Sequence[Any], invert: bool, drawing: bool) -> Tensor:
        """Give the one input [B,C,H,W] that pictures show of each of the user's files."""
        return Classifier(self.run).prepare(sources, invert=invert, drawing=drawing)

    def file_reconstructions(self, files: Sequence[Input], invert: bool, drawing: bool) -> Figure:
        """Read the user's own files, and draw them."""
        images = self.read([file.source for file in files], invert, drawing)
        return self.own_reconstructions(images, [file.title for file in files])

    @torch.no_grad()
    def own_reconstructions(self, images: Tensor, names: Sequence[str]) -> Figure:
        """Draw the user's own images [B,C,H,W], under their names."""
        output = self.network.classify(images)
        return self.painter.rows(
            self.reconstruction_rows(images, output, None),
            file_captions(names),
            self.predicted_captions(self.task, output.scores),
        )

    # `perturb-dims`, `explain` and `inspect`.

    def capsule_named(self, name: str) -> int:
        """Find the capsule that `--class NAME` means."""
        if name not in (names := self.network.spec.classes):
            raise UserError(f"This run has no class '{name}'. {suggest(name, names)}")
        return names.index(name)

    def pick(self, choice: ImageChoice) -> tuple[Tensor, int]:
        """Give the chosen image [1,C,H,W], and the capsule that is named or that stands out."""
        if choice.file is None:
            image = tested_image(self.run, choice.index or 0)
        else:
            image = self.read([choice.file], choice.invert, choice.drawing)
        if choice.class_name is not None:
            return image, self.capsule_named(choice.class_name)
        return image, self.task.main_capsule(self.network(image).scores[0])

    def perturb_dims(
        self, choice: ImageChoice, steps: perturb.Steps, out: Path | None, principal: bool
    ) -> Path:
        """Draw what each dimension, or principal axis, of one capsule does to the picture."""
        offsets = steps.offsets(in_deviations=principal)
        self.require_pictures()
        image, capsule = self.pick(choice)
        out = perturb.picture_path(self.run, out, principal)
        grid = perturb.perturbation_grid(self.run, image, capsule, offsets, principal)
        if out.suffix.lower() == ".gif":
            self.painter.save_animation(grid, out)
        else:
            self.save_grid(grid, out)
        if not principal:
            perturb.warn_if_far_from_spread(self.run, capsule, offsets[-1])
        return out

    def save_grid(self, grid: Grid, out: Path) -> None:
        """Save a grid of perturbations with its labels."""
        name = f"class {short(self.network.spec.classes[grid.capsule], 40)}"
        save_figure(self.painter.perturbations(grid, name), out)

    def explained_caption(self, capsule: int, score: float) -> Caption:
        """Write what a map of `capsctl explain` is about."""
        raise NotImplementedError

    def heat(self, falls: Tensor, capsule: int) -> Tensor:
        """Scale a map [H,W] for drawing, so that 1 is a change that matters."""
        return falls

    def inspect(self, choice: ImageChoice, limit: int, out: Path | None) -> Report:
        """Look inside the model on `limit` test images, and save the pictures of that.

        Any model can be scored under disturbances. A view adds what its capsules show.
        """
        if choice != ImageChoice():
            raise UserError(
                "This model has no routing between classes whose votes `inspect` could map in one "
                "image. Give no image, or use `explain`."
            )
        return inspect_robustness(self.run, limit, out)

    @classmethod
    def show_inspection(cls, report: Report) -> None:
        """Print what `inspect` found."""
        show_robustness(report)

    # `report`.

    def add_to_page(self, details: Details, found: Evaluation) -> None:
        """Add this run's tables and pictures to the HTML report."""
        if found.has_targets:
            for name, chart in self.charts().items():
                if name not in details.pictures and (figure := chart(found)):
                    details.add(name, figure)
        if self.network.can_draw:
            details.add("reconstructions", self.test_reconstructions(10))
            details.offsets = perturb.Steps().offsets(in_deviations=False)
            image, capsule = self.pick(ImageChoice())
            drawings = perturb.perturbations(self.network, image, capsule, details.offsets)
            details.perturbations = self.painter.frames(drawings)


def spread_evenly(images: Tensor) -> Tensor:
    """Take as many images from all over a batch as TensorBoard shows in a row."""
    return images[:: divide_rounding_up(len(images), _IMAGES_IN_TENSORBOARD)]

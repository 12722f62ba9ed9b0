"""`capsctl reconstruct`, and the choice of one image for the other pictures."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from capsctl.commands import autoencoders
from capsctl.commands.captions import captions, file_captions, predicted_captions
from capsctl.commands.classifier import Classifier
from capsctl.commands.inputs import Input, expand_paths, refuse_overwrite
from capsctl.data.batches import plain_batch
from capsctl.data.holdout import balanced_order
from capsctl.errors import UserError, suggest
from capsctl.figures import pictures
from capsctl.figures.canvas import Figure, check_format, save_figure
from capsctl.figures.pictures import Caption
from capsctl.models import Output
from capsctl.models.constellation import ConstellationAutoencoder
from capsctl.models.scae import SCAE
from capsctl.run.trained import TrainedRun

_MOST_IMAGES = 100


def _rows(
    run: TrainedRun, images: Tensor, output: Output, labels: Tensor | None
) -> dict[str, Tensor]:
    """The labels only decide which predicted digit of a pair is red."""
    if isinstance(run.network.encoder, SCAE):
        return autoencoders.reconstruction_rows(run.network.encoder, images)
    drawn = run.task.draw(run.network, output, labels)
    return {"input": images, "reconstruction": pictures.red_and_green(drawn)}


@torch.no_grad()
def sample_reconstructions(run: TrainedRun, count: int) -> Figure:
    """Of test images, the classes taking turns. They are not chosen by how well they do."""
    if isinstance(run.network.encoder, ConstellationAutoencoder):
        return autoencoders.constellations(run, run.network.encoder, count)
    network, split = run.network, run.split("test")
    chosen = balanced_order(split.labels.cpu(), 0)[:count]
    images, labels, _ = plain_batch(split, chosen, network.spec)
    output = network.classify(images)
    above, below = captions(run.task, output.scores, labels)
    if not network.spec.labelled:
        above, below = [Caption("")] * len(images), predicted_captions(run.task, output.scores)
    return pictures.image_rows(_rows(run, images, output, labels), above, below)


@torch.no_grad()
def own_reconstructions(
    run: TrainedRun, files: Sequence[Input], invert: bool, drawing: bool
) -> Figure:
    if len(files) > _MOST_IMAGES:
        raise UserError(f"One picture holds {_MOST_IMAGES} images, and these are {len(files):,}.")
    network, sources = run.network, [file.source for file in files]
    images = Classifier(run).prepare(sources, invert=invert, drawing=drawing)
    output = network.classify(images)
    above = file_captions([file.title for file in files])
    below = predicted_captions(run.task, output.scores)
    return pictures.image_rows(_rows(run, images, output, None), above, below)


def reconstruct(
    run: TrainedRun,
    paths: Sequence[Path] = (),
    out: Path | None = None,
    count: int = 20,
    invert: bool = False,
    drawing: bool = False,
) -> Path:
    """Draw inputs over what the decoder makes of their predicted class's capsule."""
    if not run.config.model.learns_without_labels:
        run.network.require_decoder()
    out = out or run.figure_path("reconstructions-own.png" if paths else "reconstructions.png")
    check_format(out)
    files = list(expand_paths(paths, run.network))
    refuse_overwrite(out, paths)
    figure = (
        own_reconstructions(run, files, invert, drawing)
        if files
        else sample_reconstructions(run, count)
    )
    save_figure(figure, out)
    return out


def class_number(run: TrainedRun, name: str) -> int:
    if name not in (classes := run.network.spec.classes):
        raise UserError(f"This run has no class '{name}'. {suggest(name, classes)}")
    return classes.index(name)


def pick_image(
    run: TrainedRun,
    index: int | None,
    class_name: str | None,
    file: Path | None,
    invert: bool = False,
    drawing: bool = False,
) -> tuple[Tensor, int]:
    """One image [1,C,H,W], the first test image by default, and its named or predicted class."""
    run.network.require_images()
    spec = run.network.spec
    if class_name is not None and not spec.labelled:
        raise UserError("This run's images have no classes. Use --index or --image.")
    if file is not None:
        image = Classifier(run).prepare([file], invert=invert, drawing=drawing)
        return image, int(run.network(image).scores.argmax())
    chosen = None if class_name is None else class_number(run, class_name)
    split = run.split("test")
    if chosen is not None:
        if not len(matches := split.scene.has_class(split.labels, chosen).nonzero()):
            raise UserError(f"No test image has the class '{class_name}'. Use --image.")
        index = int(matches[0])
    if not 0 <= (index or 0) < len(split):
        raise UserError(f"--index must be from 0 to {len(split) - 1}, for this run's test images.")
    image = plain_batch(split, torch.tensor([index or 0]), spec).images
    return image, int(run.network(image).scores.argmax()) if chosen is None else chosen

"""The commands that look inside a trained run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsctl.cli.options import Drawing, Invert, Json, Paths, Run, Settings, at_most_one, print_json
from capsctl.errors import UserError

_INSPECTED_IMAGES = 1000
_RECONSTRUCTED_IMAGES = 20

Index = Annotated[int | None, Option(min=0, help="Which test image. Default: the first.")]
ClassName = Annotated[
    str | None, Option("--class", metavar="NAME", help="The first test image of this class.")
]
ImageFile = Annotated[Path | None, Option(metavar="FILE", help="An image of your own.")]


class Axes(StrEnum):
    """The directions along which `perturb-dims` moves a capsule."""

    raw = "raw"
    principal = "principal"


def reconstruct(
    run: Run,
    images: Annotated[
        list[Path] | None,
        Argument(metavar="[IMAGE]...", help="Your own files or folders. Default: test images."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="PNG, PDF or SVG. Default: in the run's figures/.")
    ] = None,
    count: Annotated[
        int | None, Option(min=1, max=100, help="How many test images. Default: 20.")
    ] = None,
    invert: Invert = False,
    drawing: Drawing = False,
    settings: Settings = None,
) -> None:
    """Draw inputs over their reconstructions.

    The decoder draws each image from the capsule of its predicted class. Two overlapping digits are
    drawn in red and green.
    """
    at_most_one(invert=invert, drawing=drawing)
    lacks_own_images = (invert or drawing) and not images
    counts_own_images = count and images
    if lacks_own_images or counts_own_images:
        flag = "--drawing" if drawing else "--invert"
        raise UserError(f"{flag} is for your own images, and --count is for test images.")
    from capsctl.commands.reconstruct import reconstruct as draw
    from capsctl.figures.console import say
    from capsctl.run.trained import open_run

    opened = open_run(run, settings or [])
    picture = draw(opened, images or [], out, count or _RECONSTRUCTED_IMAGES, invert, drawing)
    say(str(picture))


def perturb_dims(
    run: Run,
    index: Index = None,
    class_name: ClassName = None,
    image: ImageFile = None,
    axes: Annotated[
        Axes, Option(help="The coordinates, or the directions in which the class really varies.")
    ] = Axes.raw,
    extent: Annotated[
        float | None,
        Option("--range", help="The largest change. Default: 0.25, or 2.5 standard deviations."),
    ] = None,
    step: Annotated[
        float | None, Option(help="From one column to the next. Default: 0.05, or 0.5.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="PNG, PDF, SVG or animated GIF. Default: in figures/."),
    ] = None,
    invert: Invert = False,
    drawing: Drawing = False,
    settings: Settings = None,
) -> None:
    """Show what each dimension of a class capsule encodes.

    It moves one capsule along each axis in turn, and draws the result. The capsule is that of
    `--class`, or else the predicted one.

    `--axes raw` moves each coordinate, as the paper does, and uses the decoder of training. `--axes
    principal` moves along the directions in which the class's training images vary most, and uses
    the refitted decoder if there is one.
    """
    at_most_one(index=index, class_=class_name, image=image)
    at_most_one(invert=invert, drawing=drawing)
    if (invert or drawing) and image is None:
        flag = "--drawing" if drawing else "--invert"
        raise UserError(f"{flag} needs --image.")
    from capsctl.commands.inputs import ImageChoice, refuse_overwrite
    from capsctl.commands.perturb import Steps
    from capsctl.commands.views import view_of
    from capsctl.figures.console import say
    from capsctl.run.trained import open_run

    if image is not None:
        refuse_overwrite(out, [image])
    view = view_of(open_run(run, settings or []))
    choice = ImageChoice(index, class_name, image, invert, drawing)
    picture = view.perturb_dims(choice, Steps(extent, step), out, axes == Axes.principal)
    say(str(picture))


def refit_decoder(
    run: Run,
    steps: Annotated[int, Option(min=1, max=10**6, help="Each is of 128 images.")] = 2000,
    settings: Settings = None,
) -> None:
    """Give a trained run a decoder that draws better. Its predictions stay the same.

    It works for any capsule model, even one that trained without a decoder.
    """
    from capsctl.commands.refit import refit
    from capsctl.figures.console import say

    say(refit(run, steps, settings or []))


def inspect(
    run: Run,
    limit: Annotated[
        int | None, Option(min=1, help="How many test images. Default: 1,000.")
    ] = None,
    index: Index = None,
    class_name: ClassName = None,
    image: ImageFile = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A folder for the pictures. Default: figures/.")
    ] = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Score any model under rotation, shift and noise, and find out what its routing does."""
    at_most_one(index=index, class_=class_name, image=image)
    from capsctl.commands.inputs import ImageChoice
    from capsctl.commands.views import view_of
    from capsctl.run.trained import open_run

    view = view_of(open_run(run, settings or []))
    report = view.inspect(ImageChoice(index, class_name, image), limit or _INSPECTED_IMAGES, out)
    if json:
        print_json(report)
    else:
        view.show_inspection(report)


def explain(
    run: Run,
    paths: Paths,
    class_name: Annotated[
        str | None, Option("--class", metavar="NAME", help="Default: each image's best class.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the pictures. Default: figures/explain/.")
    ] = None,
    maps: Annotated[Path | None, Option(metavar="FILE.npz", help="Save the maps' values.")] = None,
    invert: Invert = False,
    drawing: Drawing = False,
    settings: Settings = None,
) -> None:
    """Draw where any model looked in each image.

    It writes a picture for each image, and `sheet.png` of the first 20. `--maps` holds `maps`
    [N,H,W] at the network's input size, with `paths` and `classes`.

    A map is blank if no small part matters alone. Its caption then says whether covering the whole
    image does, as with a large, plain defect.
    """
    at_most_one(invert=invert, drawing=drawing)
    from capsctl.commands.explain import explain as draw
    from capsctl.figures.console import say
    from capsctl.run.trained import open_run

    opened = open_run(run, settings or [])
    folder = draw(opened, paths, class_name, out, maps, invert, drawing)
    say(str(folder))

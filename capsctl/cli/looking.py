"""The commands that look inside a trained run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsctl.cli.options import Invert, Json, Run, Settings, at_most_one, print_json
from capsctl.errors import UserError

Index = Annotated[int | None, Option(min=0, help="Which test image. Default: the first.")]
ClassName = Annotated[
    str | None, Option("--class", metavar="NAME", help="The first test image of this class.")
]
ImageFile = Annotated[Path | None, Option(metavar="FILE", help="An image of your own.")]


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
    settings: Settings = None,
) -> None:
    """Draw inputs over their reconstructions."""
    if (invert and not images) or (count and images):
        raise UserError("--invert is for your own images, and --count is for test images.")
    from capsctl.commands import pictures
    from capsctl.figures.console import say
    from capsctl.run.trained import open_run

    opened = open_run(run, settings or [])
    say(str(pictures.reconstruct(opened, images or [], out, count or 20, invert)))


def perturb_dims(
    run: Run,
    index: Index = None,
    class_name: ClassName = None,
    image: ImageFile = None,
    extent: Annotated[float, Option("--range", help="The largest change either way.")] = 0.25,
    step: Annotated[float, Option(help="The change from one column to the next.")] = 0.05,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="PNG, PDF, SVG or animated GIF. Default: in figures/."),
    ] = None,
    invert: Invert = False,
    settings: Settings = None,
) -> None:
    """Show what each dimension of a class capsule encodes."""
    at_most_one(index=index, class_=class_name, image=image)
    if invert and image is None:
        raise UserError("--invert needs --image.")
    from capsctl.commands import pictures
    from capsctl.commands.inputs import refuse_overwrite
    from capsctl.figures.console import say
    from capsctl.run.trained import open_run

    if out is not None and image is not None:
        refuse_overwrite(out, [image])
    offsets = pictures.offsets_for(extent, step)
    opened = open_run(run, settings or [])
    opened.network.require_decoder()
    pixels, chosen = pictures.pick_image(opened, index, class_name, image, invert)
    say(str(pictures.perturb_dims(opened, pixels, chosen, offsets, out)))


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
    """Find out what routing does, and which places vote for which class."""
    at_most_one(index=index, class_=class_name, image=image)
    from capsctl.commands.inspect import inspect as examine
    from capsctl.commands.pictures import pick_image
    from capsctl.figures.diagnostics import show_inspection
    from capsctl.run.trained import open_run

    opened = open_run(run, settings or [])
    report = examine(opened, pick_image(opened, index, class_name, image)[0], limit, out)
    (print_json if json else show_inspection)(report)

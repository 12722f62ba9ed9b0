"""The commands that look inside a trained run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsctl.cli.options import Drawing, Invert, Json, Paths, Run, Settings, at_most_one, print_json
from capsctl.errors import UserError

Index = Annotated[int | None, Option(min=0, help="Which test image. Default: the first.")]
ClassName = Annotated[
    str | None, Option("--class", metavar="NAME", help="The first test image of this class.")
]
ImageFile = Annotated[Path | None, Option(metavar="FILE", help="An image of your own.")]


class Axes(StrEnum):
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
    """Draw inputs over their reconstructions."""
    at_most_one(invert=invert, drawing=drawing)
    if ((invert or drawing) and not images) or (count and images):
        flag = "--drawing" if drawing else "--invert"
        raise UserError(f"{flag} is for your own images, and --count is for test images.")
    from capsctl.commands import pictures
    from capsctl.figures.console import say
    from capsctl.run.trained import open_run

    opened = open_run(run, settings or [])
    say(str(pictures.reconstruct(opened, images or [], out, count or 20, invert, drawing)))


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
    """Show what each dimension of a class capsule encodes."""
    at_most_one(index=index, class_=class_name, image=image)
    at_most_one(invert=invert, drawing=drawing)
    if (invert or drawing) and image is None:
        raise UserError(f"{'--drawing' if drawing else '--invert'} needs --image.")
    from capsctl.commands import autoencoders, perturb, pictures
    from capsctl.commands.inputs import refuse_overwrite
    from capsctl.figures.console import say
    from capsctl.run.trained import open_run

    if out is not None and image is not None:
        refuse_overwrite(out, [image])
    principal = axes == Axes.principal
    opened = open_run(run, settings or [])
    has_objects = opened.config.model.learns_without_labels
    usual = (2.5, 0.5) if principal or has_objects else (0.25, 0.05)
    offsets = perturb.offsets_for(
        usual[0] if extent is None else extent, usual[1] if step is None else step
    )
    if not has_objects:
        opened.network.require_decoder()
    pixels, chosen = pictures.pick_image(opened, index, class_name, image, invert, drawing)
    if has_objects:
        return say(str(autoencoders.perturb_dims(opened, pixels, offsets, out, principal)))
    say(str(perturb.perturb_dims(opened, pixels, chosen, offsets, out, principal)))
    if not principal:
        perturb.warn_if_far_from_spread(opened, chosen, offsets[-1])


def refit_decoder(
    run: Run,
    steps: Annotated[int, Option(min=1, max=10**6, help="Each is of 128 images.")] = 2000,
    settings: Settings = None,
) -> None:
    """Give a trained run a decoder that draws better. Its predictions stay the same."""
    from capsctl.commands.refit import refit
    from capsctl.figures.console import say

    before, after = (
        "-" if share is None else f"{share:.0%}" for share in refit(run, steps, settings or [])
    )
    say(f"Variance within a class that is explained: {before} before, {after} now")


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
    from capsctl.commands import autoencoders
    from capsctl.commands.inspect import DEFAULT_IMAGES
    from capsctl.commands.inspect import inspect as examine
    from capsctl.commands.pictures import pick_image
    from capsctl.figures.clusters import show_capsules
    from capsctl.figures.diagnostics import show_inspection
    from capsctl.run.trained import open_run

    opened = open_run(run, settings or [])
    if opened.config.model.learns_without_labels:
        if (index, class_name, image) != (None, None, None):
            raise UserError(
                "An autoencoder is inspected on many images. For one, use `reconstruct`."
            )
        found = autoencoders.inspect(opened, limit or DEFAULT_IMAGES, out)
        return (print_json if json else show_capsules)(found)
    report = examine(opened, pick_image(opened, index, class_name, image)[0], limit, out)
    (print_json if json else show_inspection)(report)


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
    """Draw where any model looked in each image."""
    at_most_one(invert=invert, drawing=drawing)
    from capsctl.commands.explain import explain as draw
    from capsctl.figures.console import say
    from capsctl.run.trained import open_run

    say(str(draw(open_run(run, settings or []), paths, class_name, out, maps, invert, drawing)))

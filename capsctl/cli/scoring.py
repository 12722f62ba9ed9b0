"""The commands that score images with a trained run, or hand it on."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsctl.cli.options import (
    Drawing,
    Invert,
    Json,
    Limit,
    Paths,
    Run,
    Settings,
    at_most_one,
    print_json,
)
from capsctl.errors import UserError

_DEFAULT_EPSILONS = "0.05,0.1,0.2,0.3"
_DEFAULT_TILES = 4


class Attack(StrEnum):
    """The white-box attacks of `eval --attack`."""

    fgsm = "fgsm"
    bim = "bim"


def _epsilons(text: str) -> tuple[float, ...]:
    """Read the attack's strengths from the text of `--eps`."""
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        values = ()
    if not values or not all(0 <= value <= 1 for value in values):
        raise UserError(f"--eps takes numbers from 0 to 1, such as 0.05,0.1, and not '{text}'.")
    return values


def evaluate(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs or checkpoints; several are an ensemble.")
    ],
    data: Annotated[
        str | None, Option(metavar="NAME|PATH", help="Another data set with the same classes.")
    ] = None,
    split: Annotated[str, Option(help="train, val or test.")] = "test",
    limit: Limit = None,
    routing_iterations: Annotated[
        int | None, Option(min=1, help="Route this many times instead.")
    ] = None,
    attack: Annotated[Attack | None, Option(help="Also score under a white-box attack.")] = None,
    eps: Annotated[
        str | None,
        Option(metavar="E1,E2,...", help=f"The attack's strengths. Default: {_DEFAULT_EPSILONS}."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Where the attack's plot goes.")
    ] = None,
    scramble: Annotated[
        bool, Option("--scramble", help="Also score with each image's tiles shuffled.")
    ] = False,
    tiles: Annotated[
        int | None, Option(min=2, max=64, help="Tiles along a side for --scramble. Default: 4.")
    ] = None,
    compare: Annotated[bool, Option("--compare", help="Score the runs side by side.")] = False,
    predictions: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write a row for each image.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A folder for the pictures. Default: figures/.")
    ] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Also score each value of a table's column, of a group of data.pattern, or of a "
            "regular expression in the paths. A column of many numbers is cut into quarters.",
        ),
    ] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Images scored at once.")] = None,
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Score a trained run on test data, for each class too, or under attack.

    It prints the task's metrics with their 95% intervals, and draws the worst mistakes and the
    charts into the run's `figures/`. Several runs form an ensemble, which sums their capsules'
    lengths; they must have the same classes, image shape and test images.

    A named set in `--data` must have the same image shape, and a path without splits is used whole.

    Attacks change pixels in [0, 1] by up to epsilon: FGSM in one step, and BIM in ten steps of
    epsilon / 4. Both climb the log odds of the wrong classes, as the margin loss is flat for a
    confident image and would make a model look robust. `--scramble` leaves no tile in its place,
    and reports how far the true class's score falls.
    """
    if attack is None and (eps or plot):
        raise UserError("--eps and --plot need --attack fgsm or --attack bim.")
    if tiles and not scramble:
        raise UserError("--tiles needs --scramble.")
    at_most_one(compare=compare, predictions=predictions)
    epsilons = _epsilons(eps or _DEFAULT_EPSILONS)
    from capsctl.commands.evaluate import files
    from capsctl.commands.evaluate.data import Options
    from capsctl.run.trained import open_run

    options = Options(
        data=data,
        split=split,
        limit=limit,
        batch_size=batch_size,
        attack=attack.value if attack else None,
        epsilons=epsilons,
        scramble_tiles=(tiles or _DEFAULT_TILES) if scramble else None,
        out=out,
        predictions=predictions,
        by=by,
    )
    opened = [open_run(run, settings or [], routing_iterations) for run in runs]
    reports = files.evaluate(opened, options, compare, plot)
    if json:
        print_json(reports if compare else reports[0])
    elif compare:
        files.show_comparison(reports)
    else:
        files.show_evaluation(reports[0])


def predict(
    run: Run,
    paths: Paths,
    top_k: Annotated[int | None, Option(min=1, help="Give this many classes an image.")] = None,
    json: Json = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    invert: Invert = False,
    drawing: Drawing = False,
    preview: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the first images as the network saw them.")
    ] = None,
    capsules: Annotated[
        Path | None, Option(metavar="FILE.npz", help="Save the class capsules' vectors.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A folder for masks or maps, if the run draws any.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Label your own images, draw their masks, or map a scene.

    An unreadable file is named, the rest are labelled, and the exit status is 2.

    Inputs that are unlike the training data are named in a warning, and marked as `unfamiliar` in
    CSV and JSON.

    `--drawing` is for models of MNIST-like characters. It finds one character's ink on any paper,
    leaves out specks, ruled lines and the desk, thickens a thin line, and scales and centres it.
    Check the result with `--preview`.
    """
    at_most_one(json=json, csv=csv)
    at_most_one(invert=invert, drawing=drawing)
    from capsctl.commands.inputs import refuse_overwrite
    from capsctl.commands.predict import predictor_for
    from capsctl.commands.unfamiliar import warning_of_unfamiliar
    from capsctl.commands.views import view_of
    from capsctl.figures import predictions
    from capsctl.run.trained import open_run

    refuse_overwrite(preview, paths)
    refuse_overwrite(capsules, paths)
    view = view_of(open_run(run, settings or []))
    predictor = predictor_for(view, top_k, invert, preview, capsules, drawing, out)
    columns, rows = view.csv_header(top_k), predictor.predict_paths(paths)
    rows = warning_of_unfamiliar(rows)
    if csv and view.run.checkpoint.familiar:
        columns.append("unfamiliar")
        predictions.write_csv(rows, columns, lambda r: [*view.csv_cells(r), r.get("unfamiliar")])
    elif csv:
        predictions.write_csv(rows, columns, view.csv_cells)
    elif json:
        predictions.write_json(rows)
    else:
        predictions.write_plain(rows, view.plain_cells)
    predictor.save()
    if predictor.unreadable:
        raise UserError(f"{predictor.unreadable:,} of the files, named above, could not be read.")


def export(
    run: Run,
    out: Annotated[Path, Option(metavar="FILE", help="A name that ends in .onnx or .safetensors.")],
    settings: Settings = None,
) -> None:
    """Write a model as ONNX or safetensors.

    Beside `NAME.onnx` it writes `NAME_predict.py`, a short script that needs no capsctl, and
    prepares images exactly as capsctl does.
    """
    from capsctl.commands.export import export as write
    from capsctl.figures.console import say

    write(run, out, settings or [])
    say(str(out))

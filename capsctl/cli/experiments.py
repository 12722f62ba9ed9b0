"""The commands that deal in many runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsctl.cli.training import run_name
from capsctl.errors import RunError


def sweep(
    config: Annotated[str, Argument(metavar="CONFIG", help="A config, a preset or a sweep file.")],
    grid: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=V1,V2]...", help="Values to cross; one value is a plain override."),
    ] = None,
    run_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the runs. Default: under runs/.")
    ] = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Runs at once. Default: one for each GPU, or one.")
    ] = None,
) -> None:
    """Train a grid of configs. The same command goes on where it stopped."""
    from capsctl.config.sweep import plan_sweep
    from capsctl.workflows import sweep as workflow
    from capsctl.workflows.report import report as show

    runs = plan_sweep(config, grid or [])
    folder = run_dir or workflow.default_folder(run_name(config.removeprefix("sweeps/")), runs)
    outcome = workflow.sweep(runs, folder, jobs)
    show([folder / name for name in runs])
    if outcome.failed:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in outcome.failed.items())
        raise RunError(
            f"{len(outcome.failed)} of the {len(runs)} runs in {folder} failed:{reasons}"
        )


def report(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs, results.json files, or folders of them.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A name that ends in .md, .csv, .tex or .html.")
    ] = None,
) -> None:
    """Tabulate runs: mean, spread, size and time for each setting."""
    from capsctl.workflows.report import report as write

    write(runs, out)

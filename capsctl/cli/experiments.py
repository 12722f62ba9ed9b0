"""The commands that deal in many runs."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Argument, Option

from capsctl.cli.options import ConfigName, Json, print_json
from capsctl.errors import RunError, UserError

Jobs = Annotated[int | None, Option(min=1, help="Runs at once. Default: one for each GPU, or one.")]
Minutes = Annotated[float | None, Option(min=0, help="Save and stop after this long.")]
MetricName = Annotated[
    str | None,
    Option(metavar="NAME", help="Such as balanced_accuracy, macro_f1 or auc. Default: the task's."),
]


class SplitName(StrEnum):
    val = "val"
    test = "test"


Split = Annotated[
    SplitName, Option(help="With val, no test score is shown: for choosing settings.")
]


def sweep(
    config: Annotated[str, Argument(metavar="CONFIG", help="A config, a preset or a sweep file.")],
    grid: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=V1,V2]...", help="Values to cross; one value is a plain override."),
    ] = None,
    run_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the runs. Default: under runs/.")
    ] = None,
    jobs: Jobs = None,
    minutes: Minutes = None,
    metric: MetricName = None,
    split: Split = SplitName.test,
) -> None:
    """Train a grid of configs. The same command goes on where it stopped.

    For example: `capsctl sweep demo seed=0,1,2 model.routing_iterations=1,3`.

    All the configs are checked first. Each run has its own folder, with a `train.log`. A failed run
    is passed over, and listed at the end with exit status 1. `--jobs` shares the GPUs and cores
    among the runs. After `--minutes`, the running trainings save and stop, with exit status 0.
    """
    from capsctl.commands.train import run_name
    from capsctl.config.sweep import plan_sweep, row_names
    from capsctl.experiments import sweep as workflow
    from capsctl.experiments.report import report as show
    from capsctl.experiments.report import write_out_of_fold
    from capsctl.experiments.results import judged_by
    from capsctl.experiments.time_left import one_of_each_first

    def folder_of(runs: workflow.Plan) -> Path:
        return run_dir or workflow.default_folder(run_name(config.removeprefix("sweeps/")), runs)

    judged_by([], metric, split)  # which refuses an unknown metric before anything is trained
    runs = workflow.as_begun(lambda: plan_sweep(config, grid or []), folder_of)
    folder = folder_of(runs)
    rows = row_names(config, grid or [])
    outcome = workflow.sweep(one_of_each_first(runs), folder, jobs, minutes, rows)
    run_folders = [folder / name for name in runs]
    write_out_of_fold(run_folders, folder / "out-of-fold.csv")
    show(run_folders, metric=metric, split=split.value)
    _raise_failures(outcome.failed, len(runs), folder)


def study(
    path: Annotated[Path, Argument(metavar="PATH", help="A folder, a table or an NPZ.")],
    overrides: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...",
            help="Overrides, such as data.task=masks. KEY=V1,V2 and KEY=LOW..HIGH are searched.",
        ),
    ] = None,
    minutes: Annotated[
        float | None, Option(min=0, help="Fit the plan to this time. Default: 30, or by --trials.")
    ] = None,
    trials: Annotated[
        int | None, Option(min=1, help="For each model. Without --minutes, it fixes the plan.")
    ] = None,
    add: Annotated[
        list[str] | None,
        Option(metavar="MODEL", help="Another contender: a model's name, a config or 'KEY=VALUE'."),
    ] = None,
    accept_warnings: Annotated[
        bool, Option("--accept-warnings", help="Go on despite a likely leak or an unclear label.")
    ] = False,
    run_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The study's folder. Default: under runs/.")
    ] = None,
    json: Json = False,
) -> None:
    """Find out whether capsules beat a CNN on your data, and write the report.

    It checks the data, tunes every contender alike on validation data, trains each with several
    seeds and tests once. It leaves report.html, and the best network as the run `best`. The same
    command goes on where it stopped.
    """
    started = monotonic()  # the imports count towards --minutes
    from capsctl.experiments.study import command

    settings = overrides or [], add or [], minutes, trials, run_dir, accept_warnings
    summary = command.study(command.Request(path, *settings), started)
    if json:
        print_json(summary)
    else:
        command.show_summary(summary)


def tune(
    config: ConfigName,
    search: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE | KEY=V1,V2 | KEY=LOW..HIGH]...",
            help="Overrides, choices and ranges. Default: around train.lr and train.weight_decay.",
        ),
    ] = None,
    trials: Annotated[
        int | None, Option(min=1, help="In all processes together. Default: 20, or by --minutes.")
    ] = None,
    minutes: Minutes = None,
    run_dir: Annotated[
        Path | None, Option(metavar="DIR", help="The search's folder. Default: under runs/.")
    ] = None,
) -> None:
    """Search settings on validation data, and write the best config. No test score is computed.

    The same command goes on where it stopped. Run it in several processes, or on machines that
    share its folder, and they share the trials.
    """
    from capsctl.experiments.tune import tune as run

    run(config, search or [], trials, minutes, run_dir)


def reproduce(
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Overrides for every run.")
    ] = None,
    minutes: Minutes = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only the runs whose names start so.")
    ] = None,
    data: Annotated[
        list[str] | None,
        Option(metavar="NAME=NAME|PATH", help="Use another data set in place of a paper's."),
    ] = None,
    run_dir: Annotated[Path, Option(metavar="DIR", help="The folder for the runs.")] = Path(
        "runs/reproduce"
    ),
    out: Annotated[Path, Option(metavar="DIR", help="Where the small files are gathered.")] = Path(
        "runs/reproduce-results"
    ),
    jobs: Jobs = None,
) -> None:
    """Run the papers' full recipes, the most important first. The same command goes on.

    They need a GPU for days. The order is `capsnet-mnist`, `mcnet-cifar10`, `capsnet-multimnist`
    and `cnn-multimnist`, `capsnet-affnist` and `cnn-affnist`, and then the ablations
    `capsnet-routing` and `mcnet-ablation`, one seed of every row at a time. `--only` and `--data`
    may be repeated.

    At the end, `--out` gets `status.json`, the table `report.md`, and each finished run's results,
    curves and pictures. After Ctrl-C, `--minutes 0` gathers those without training.
    """
    from capsctl.config.papers import plan_papers
    from capsctl.experiments.report import report as show
    from capsctl.experiments.reproduce import reproduce as run_all
    from capsctl.experiments.sweep import as_begun

    plan = partial(plan_papers, overrides or [], data or [])
    wanted = plan(only or [])
    # If any of the papers' runs was begun, all of them go on with that release's presets.
    try:
        begun = as_begun(plan, lambda _: run_dir)
    except UserError:  # the overrides are valid only for the runs that --only names
        begun = as_begun(partial(plan, only or []), lambda _: run_dir)
    runs = {name: begun[name] for name in wanted if name in begun}
    failed = run_all(runs, run_dir, out, jobs, minutes)
    show([run_dir / name for name in runs])
    _raise_failures(failed, len(runs), run_dir)


def _raise_failures(failed: dict[str, str], total: int, folder: Path) -> None:
    """End the command with each failed run's reason, if any run failed."""
    if failed:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in failed.items())
        raise RunError(f"{len(failed)} of the {total} runs in {folder} failed:{reasons}")


def report(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs, result files, or folders of them.")
    ],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A name that ends in .md, .csv, .tex or .html.")
    ] = None,
    against: Annotated[
        str | None,
        Option(metavar="ROW", help="Test each row against this: KEY=VALUE, a name or a number."),
    ] = None,
    metric: MetricName = None,
    split: Split = SplitName.test,
) -> None:
    """Tabulate runs: mean, spread, size and time for each setting.

    Runs that differ only in seed, fold, device or logging share a row, with their mean and sample
    standard deviation. The first columns are the settings that tell the rows apart. Unfinished runs
    are counted apart, and never averaged in. It warns if a row's runs share a seed, or differ in
    their plug-ins or test images.

    The HTML page needs no other file. It adds the curves and, for one run of each row, the figures
    of `eval` on up to 20,000 images, heat maps, reconstructions and a slider for each capsule
    dimension. Only those pictures need the runs' folders and plug-ins.
    """
    from capsctl.experiments.report import report as write

    write(runs, out, against, metric, split.value)

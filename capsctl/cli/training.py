"""The commands that take a config, or prepare for a training."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsctl.cli.options import ConfigName, Json, Overrides, print_json
from capsctl.errors import RunError, UserError


def train(
    config: Annotated[
        str | None, Argument(metavar="CONFIG", help="A YAML file or a preset's name.")
    ] = None,
    overrides: Overrides = None,
    run_dir: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder for the run. Default: under runs/.")
    ] = None,
    resume: Annotated[
        Path | None, Option(metavar="RUN", help="Go on with a stopped or finished run.")
    ] = None,
) -> None:
    """Train a model, then test it once.

    The run goes into a new folder under `runs/`, or into `--run-dir`, which must be empty or
    absent.

    `--resume` goes on in the run's own folder. Given any checkpoint but `last.pt`, or with
    `--run-dir`, it goes on in a new one.
    """
    from capsctl.commands import train as command
    from capsctl.config import load_config

    if resume is not None:
        if config is not None and "=" not in config:
            raise UserError(f"--resume uses the run's own config, so leave out '{config}'.")
        # With no config to name, the first override arrives in the config's place.
        first_override = [config] if config else []
        run = command.resume(resume, [*first_override, *(overrides or [])], run_dir)
    elif config is None:
        raise UserError("Give a config or --resume RUN. To begin, try: capsctl train demo")
    else:
        run = command.train(load_config(config, overrides or []), run_dir, command.run_name(config))
    if run is not None:  # under torchrun, only the first process gets the run
        from capsctl.commands.views import task_in, view_for
        from capsctl.figures.console import say

        view_for(task_in(run.results)).show_headline(run.results)
        say(f"Saved in {run.path}")
        say(f"Curves: tensorboard --logdir {shlex.quote(str(run.path))}")


def check_data(
    path: Annotated[Path, Argument(metavar="PATH", help="A folder, a table or an NPZ.")],
    overrides: Overrides = None,
    json: Json = False,
    preview: Annotated[
        Path | None, Option(metavar="FILE", help="Draw some images as the network will see them.")
    ] = None,
) -> None:
    """Show what `train custom` would see of your data, or with data.task=masks, `train segment`.

    It shows the layout and columns that it chose, the sizes, the range of values, and each split's
    images and groups. It gives the same warnings as a training, and fills the cache for one.
    With data.input=scene, it shows what `train hyperspectral` would see.
    """
    from capsctl.config import load_config
    from capsctl.config.presets import preset_for_own_data

    preset = preset_for_own_data(overrides or [])
    settings = load_config(preset, [f"data.path={path}", *(overrides or [])])
    from capsctl.commands.views import view_for

    view = view_for(settings.data.task or "classes", settings.data.input)
    report = view.check_data(settings, preview)
    if json:
        print_json(report)
    else:
        view.show_data(report)


def summary(
    config: ConfigName,
    overrides: Overrides = None,
    time: Annotated[bool, Option("--time", help="Also measure latency and throughput.")] = False,
    json: Json = False,
) -> None:
    """Show a config's layers, parameters, FLOPs and memory, without training.

    FLOPs count one image's products and convolutions by the plain equations, without the decoder. A
    multiply-add counts as two. The memory is a rough estimate. `--time` uses random weights, and a
    named data set needs no files.
    """
    from capsctl.config import load_config

    settings = load_config(config, overrides or [])
    from capsctl.commands.summary import summarize
    from capsctl.commands.views import view_for
    from capsctl.figures.summaries import show_model

    found = summarize(settings, time)
    if json:
        print_json(found)
    else:
        show_model(found, view_for(found["task"]).answers_are)


def configs(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A preset to print.")] = None,
) -> None:
    """List the presets, or print one to start your own file from."""
    from capsctl.config.presets import describe, presets, sweep_files
    from capsctl.errors import suggest
    from capsctl.figures.console import table

    known = presets() | sweep_files()
    if name is None:
        rows = [[preset, describe(path)] for preset, path in known.items()]
        table(["preset", "what it is"], rows, left=2)
    elif name in known:
        print(known[name].read_text(encoding="utf-8"), end="")
    else:
        raise UserError(f"There is no preset '{name}'. {suggest(name, known)}")


def doctor(json: Json = False) -> None:
    """Report on this machine and check the kernels: the output for a bug report.

    It lists the versions, devices, extras, plug-ins and cache, and compares each tuned kernel with
    its reference. The exit status is 1 if a kernel disagrees.
    """
    from capsctl.commands.doctor import doctor as examine
    from capsctl.figures.doctor import show_doctor

    report = examine()
    if json:
        print_json(report)
    else:
        show_doctor(report)
    wrong = [row["kernel"] for row in report["parity"] if row["agrees"] is False]
    if wrong:
        raise RunError(
            f"These kernels are wrong here: {', '.join(wrong)}. Set runtime.kernels=reference."
        )

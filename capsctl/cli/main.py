"""The program's entry point: its commands, and how each kind of failure ends it."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from capsctl import __version__
from capsctl.cli import experiments, looking, scoring, training
from capsctl.errors import RunError, Stopped, UserError, first_line

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(training.train)
app.command("eval")(scoring.evaluate)
app.command()(looking.reconstruct)
app.command()(looking.perturb_dims)
app.command()(looking.inspect)
app.command()(scoring.predict)
app.command()(scoring.export)
app.command()(training.summary)
app.command()(training.configs)
app.command()(experiments.sweep)
app.command()(experiments.report)
app.command()(experiments.reproduce)

_OUT_OF_MEMORY = (
    "Out of memory. Lower train.batch_size or data.image_size, or raise train.accumulate "
    "(which a resumed run allows). For eval, lower --batch-size."
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"capsctl {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train, evaluate and look inside capsule networks. To begin: capsctl train demo"""
    from capsctl.figures import console

    console.attach(quiet=os.environ.get("RANK", "0") != "0")


def _describe(error: BaseException) -> tuple[str, int]:
    """The message and the exit status."""
    if isinstance(error, Stopped):
        return str(error), error.exit_status
    if isinstance(error, UserError | RunError):
        return str(error), 2 if isinstance(error, UserError) else 1
    text = str(error).lower()
    if isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text:
        return _OUT_OF_MEMORY, 1
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {first_line(error)}.", 2
    return f"{type(error).__name__}: {first_line(error)}. --debug shows where it arose.", 1


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit status. `--debug` may stand anywhere in it."""
    try:
        app([argument for argument in arguments if argument != "--debug"], prog_name="capsctl")
    except SystemExit as done:
        return int(done.code or 0)
    except (Exception, Stopped) as error:
        from capsctl.figures.console import notify

        if "--debug" in arguments:
            traceback.print_exc()
        message, status = _describe(error)
        notify(message, "" if isinstance(error, Stopped) else "Error: ", "bold red")
        return status
    return 0


def _stop(number: int, frame: object) -> None:
    raise Stopped(number)


def main() -> None:
    from capsctl.runtime.allocator import allow_tuning

    allow_tuning()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks is no failure
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # importing makes many objects and little garbage
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    status = run(sys.argv[1:])
    for number in (signal.SIGINT, signal.SIGTERM):  # the work is over: keep its exit status
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # or leaving would first search all of them
    sys.exit(status)

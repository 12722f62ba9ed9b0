"""The program's entry point: its commands, and how each kind of failure ends it."""

import functools
import gc
import inspect
import io
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from capsctl import __version__
from capsctl.cli import experiments, looking, scoring, training
from capsctl.errors import RunError, Stopped, UserError, exits_refused, first_line, is_out_of_memory
from capsctl.figures import console
from capsctl.runtime import signals

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",  # the help texts are also the manual's page of commands
    context_settings={"help_option_names": ["-h", "--help"]},
)
Plugins = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE.py|MODULE", help="Load routers, models or data sets of your own."),
]


def _add_command(command: Callable[..., None], name: str | None = None) -> None:
    """Add a function to the program as a command, with `--plugin` beside its own options."""

    @functools.wraps(command)
    def with_plugins(plugin: Plugins = None, **arguments: object) -> None:
        from capsctl.config.plugins import load_plugins

        load_plugins(plugin or [])
        with exits_refused():
            command(**arguments)

    # Typer reads a command's options from its signature and annotations.
    signature = inspect.signature(command)
    extra = inspect.Parameter(
        "plugin", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Plugins
    )
    with_plugins.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[*signature.parameters.values(), extra]
    )
    with_plugins.__annotations__ = command.__annotations__ | {"plugin": Plugins}
    app.command(name)(with_plugins)


_add_command(training.train)
_add_command(scoring.evaluate, "eval")
_add_command(looking.reconstruct)
_add_command(looking.perturb_dims)
_add_command(looking.refit_decoder)
_add_command(looking.inspect)
_add_command(looking.explain)
_add_command(scoring.predict)
_add_command(scoring.export)
_add_command(training.check_data)
_add_command(training.summary)
_add_command(training.configs)
_add_command(training.doctor)
_add_command(experiments.study)
_add_command(experiments.tune)
_add_command(experiments.sweep)
_add_command(experiments.report)
_add_command(experiments.reproduce)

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


def _describe(error: BaseException) -> tuple[str, int]:
    """Give an error's message and exit status: 2 for a user's mistake, 1 for a failure."""
    if isinstance(error, Stopped):
        return str(error), error.exit_status
    if isinstance(error, UserError):
        return str(error), 2
    if isinstance(error, RunError):
        return str(error), 1
    if is_out_of_memory(error):
        return _OUT_OF_MEMORY, 1
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {first_line(error)}.", 2
    return f"{type(error).__name__}: {first_line(error)}. --debug shows where it arose.", 1


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and give its exit status. `--debug` may stand anywhere in it."""
    is_first_process = os.environ.get("RANK", "0") == "0"  # under torchrun, only that one prints
    try:
        with console.attached(quiet=not is_first_process), signals.handlers_allowed():
            app([argument for argument in arguments if argument != "--debug"], prog_name="capsctl")
    except SystemExit as done:
        return int(done.code or 0)
    except (Exception, Stopped) as error:
        if "--debug" in arguments:
            traceback.print_exc()
        message, status = _describe(error)
        console.final_message(message, "" if isinstance(error, Stopped) else "Error: ")
        return status
    return 0


def _stop(number: int, frame: object) -> None:
    """Handle a signal by raising `Stopped`, so that the command can clean up on its way out."""
    raise Stopped(number)


def _flush_output() -> None:
    """Flush stdout and stderr, and drop what is left if nobody is reading.

    Otherwise Python would fail at the same flush as it exits, and change the status to 120.
    """
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main() -> None:
    """Set up the process, run the command line that it was given, and exit with its status."""
    from capsctl.runtime.allocator import allow_tuning
    from capsctl.runtime.idle_threads import choose_how_threads_wait

    allow_tuning()
    choose_how_threads_wait()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks is no failure
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # importing makes many objects and little garbage
    for number in signals.stop_signals():
        signal.signal(number, _stop)
    status = run(sys.argv[1:])
    for number in signals.stop_signals():  # the work is over: keep its exit status
        signal.signal(number, signal.SIG_IGN)
    _flush_output()
    gc.freeze()  # or Python would search every object for garbage before it exits
    sys.exit(status)

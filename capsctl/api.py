"""capsctl from Python. It shares the commands' code, so the same arguments give the same run."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from capsctl.commands import train as training
from capsctl.config import load_config
from capsctl.config.plugins import load_plugins, origin
from capsctl.config.registry import DATASETS, MODELS, ROUTERS, Entry, Registry, options_of
from capsctl.errors import Stopped, UserError
from capsctl.figures import console
from capsctl.run.folder import Run

if TYPE_CHECKING:
    from capsctl.run.classifier import Classifier

log = logging.getLogger(__name__)

T = TypeVar("T")
AnyPath = str | os.PathLike[str]
Overrides = Mapping[str, Any] | Sequence[str] | None


def train(
    config: AnyPath | None = None,
    overrides: Overrides = None,
    *,
    run_dir: AnyPath | None = None,
    data: Any = None,
    resume: AnyPath | None = None,
) -> Run:
    """Train a preset or a YAML file, or `resume` a run, and test it once.

    `data` is a path, `(images, labels)`, a torch Dataset, or a dict of either for each split.
    A keyboard interrupt saves the run, and is then raised.
    """
    settings = _settings(overrides)
    folder = None if run_dir is None else Path(run_dir)
    if (config is None) == (resume is None):
        raise UserError("Give either a config, such as 'demo', or resume=RUN.")
    if isinstance(data, str | os.PathLike):
        settings.insert(0, f"data.path={os.fspath(data)}")
        data = None
    has_several_processes = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if data is not None and (resume or has_several_processes):
        raise UserError("Arrays are for a new run in one process. Otherwise, give an NPZ's path.")
    with _as_a_command():
        if resume is not None:
            run = training.resume(Path(resume), settings, folder)
        else:
            from capsctl.data.kinds.loaders import loader_for

            name = os.fspath(config or "")
            if data is not None:
                settings.append("data.path=arrays")
            checked = load_config(name, settings)
            arrays = None if data is None else loader_for(checked.data).arrays_of(data)
            run = training.train(checked, folder, training.run_name(name), arrays=arrays)
        if run is not None:
            _warn_of_doubts(run.results)
    # Under torchrun, only the first process gets the run back, and the others name its folder.
    return run or Run(folder or Path(resume or ""))


def evaluate(
    run: AnyPath, data: Any = None, split: str = "test", overrides: Overrides = None
) -> dict[str, Any]:
    """Score a trained run, and give what `capsctl eval --json` prints.

    `data` is as for `train`, or a data set's name. `overrides` are those of `--set`.
    """
    from capsctl.commands.evaluate import files
    from capsctl.commands.evaluate.data import Options
    from capsctl.data.in_memory import InMemory
    from capsctl.run.trained import open_run

    with _as_a_command():
        trained = open_run(Path(run), _settings(overrides))
        if isinstance(data, str | os.PathLike):
            data = os.fspath(data)
        elif data is not None:
            data = InMemory(data)
        return files.evaluate([trained], Options(data, split))[0]


def load(run: AnyPath, device: str | None = None) -> "Classifier":
    """Open a run folder or a checkpoint file for prediction, on `device` or else on any GPU."""
    from capsctl.commands.views import view_of
    from capsctl.run.trained import open_run

    load_plugins()
    # A library leaves the process's threads and algorithms as its caller set them.
    settings = ["runtime.threads=null", "runtime.deterministic=false"]
    opened = open_run(Path(run), [*settings, f"runtime.device={device or 'auto'}"])
    return view_of(opened).model_class(opened)


def register_router(name: str) -> Callable[[T], T]:
    """Make a decorator that offers a routing algorithm as `model.routing=name`.

    It takes a function `(votes, iterations) -> (parents, couplings)`, or a subclass of
    `capsctl.nn.Router`.
    """
    from capsctl.nn.routers.building import router_entry

    return _registering(ROUTERS, name, router_entry)


def register_model(name: str) -> Callable[[T], T]:
    """Make a decorator that offers a subclass of `capsctl.models.Encoder` as `model.name=name`."""
    from capsctl.models.building import model_entry

    return _registering(MODELS, name, model_entry)


def register_dataset(name: str) -> Callable[[T], T]:
    """Make a decorator that offers a data set as `data.name=name`.

    It takes a function that returns what `train` takes as `data`.
    """

    def entry(function: Callable[..., Any]) -> Entry:
        return Entry(function, options_of(function, ["root"]), (), origin(function))

    return _registering(DATASETS, name, entry)


def _warn_of_doubts(results: Mapping[str, Any]) -> None:
    """Say what casts doubt on a finished run's score, as the CLI does below its headline."""
    for text in (*results.get("warnings", ()), *results.get("cautions", ())):
        log.warning(text)


def _registering(registry: Registry, name: str, entry: Callable[[Any], Entry]) -> Callable[[T], T]:
    """Make a decorator that adds a plug-in's code to a registry, and leaves the code as it is."""
    if not isinstance(name, str):
        raise UserError(f'Give the {registry.kind} a name, as in @capsctl.register_router("mine").')

    def register(code: T) -> T:
        registry.add(name, entry(code))
        return code

    return register


def _settings(overrides: Overrides, prefix: str = "") -> list[str]:
    """Write overrides as `KEY=VALUE` texts. A dict may have dotted keys, or be nested."""
    if isinstance(overrides, str):
        return [overrides]
    if not isinstance(overrides, Mapping):
        return list(overrides or ())
    settings = []
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            settings += _settings(value, f"{prefix}{key}.")
        elif isinstance(value, list | tuple):
            settings.append(f"{prefix}{key}={json.dumps(value, default=str, ensure_ascii=False)}")
        else:
            settings.append(f"{prefix}{key}={'null' if value is None else value}")
    return settings


@contextmanager
def _as_a_command() -> Iterator[None]:
    """Run a block with the CLI's messages and plug-ins, and then restore the process."""
    from capsctl.runtime.devices import borrowed_process

    with console.attached(quiet=not training.is_main_process()), borrowed_process():
        load_plugins()
        try:
            yield
        except Stopped as stop:
            log.info(f"{stop}\nor from Python, with capsctl.train(resume=...).")
            raise KeyboardInterrupt from None

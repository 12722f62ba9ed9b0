"""`capsctl sweep`: many runs, each a process of its own in a folder of its own.

A sweep keeps no state but those folders. Each run is started with `train --resume`, so the same
command goes on from wherever it stopped.
"""

import json
import logging
import math
import os
import signal
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep

from capsctl.config import Config, config_to_yaml, plugins
from capsctl.config.keys import config_keys
from capsctl.config.presets import as_in, earlier_releases
from capsctl.errors import Stopped, UserError, counted
from capsctl.experiments import folders
from capsctl.experiments.folders import recipe
from capsctl.experiments.processes import Process, start
from capsctl.experiments.results import Results
from capsctl.experiments.time_left import TimeLeft
from capsctl.files import write_json, write_text
from capsctl.metrics import METRICS
from capsctl.progress import track
from capsctl.run.folder import Run
from capsctl.run.provenance import plugins_used, warn_of_edited_plugins
from capsctl.runtime.cores import usable_cores
from capsctl.runtime.signals import stop_signals

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
Plan = dict[str, Config]  # each run by its folder's name


@dataclass
class Outcome:
    """Lists the runs of a sweep that finished, and those that failed."""

    finished: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # the last line of each run's log


def default_folder(name: str, runs: Plan) -> Path:
    """Name a sweep's folder after what it holds, so that the same command finds it again."""
    settings = {run: _without_later_defaults(config) for run, config in runs.items()}
    return folders.default_folder(f"sweep-{name}", settings)


def _without_later_defaults(config: Config) -> dict[str, object]:
    """Give a run's recipe without the keys that later releases added, if they have their defaults.

    So a new key does not change the name of a folder that an earlier release began.
    """
    keys = config_keys(config.model.name).items()
    defaults = [(name, key.field.default) for name, key in keys if key.facts.later]
    return dict(setting for setting in recipe(config).items() if setting not in defaults)


def as_begun(plan: Callable[[], Plan], folder_of: Callable[[Plan], Path]) -> Plan:
    """Call `plan` under the presets that its folder was begun with, or else under today's.

    A release may improve a preset, and a sweep that is under way must not change with it.
    """

    def is_begun(runs: Plan) -> bool:
        folder = folder_of(runs)
        begun = [name for name in runs if Run(folder / name).is_planned]
        agree = all(recipe(Run(folder / name).config) == recipe(runs[name]) for name in begun)
        return bool(begun) and agree

    today = plan()
    if is_begun(today):
        return today
    for release in earlier_releases():
        with as_in(release), suppress(UserError):
            if is_begun(runs := plan()):
                log.info(
                    f"{folder_of(runs)} goes on with the presets of the release that began it. "
                    "For today's, choose another --run-dir."
                )
                return runs
    return today


def sweep(
    runs: Plan,
    folder: Path,
    jobs: int | None = None,
    minutes: float | None = None,
    rows: dict[str, str] | None = None,
) -> Outcome:
    """Train the runs that are not finished, in order and `jobs` at once.

    By default that is one for each GPU, or one in all. After `minutes`, those that are running save
    and stop. `rows` has the sweep file's name for each run's row.
    """
    deadline = math.inf if minutes is None else monotonic() + 60 * minutes
    if Run(folder).is_planned:
        raise UserError(f"{folder} is a single run, not a sweep. Choose another --run-dir.")
    with Run(folder).locked():
        for name, config in runs.items():
            _check_same_recipe(Run(folder / name), config)
            _check_plugins(Run(folder / name), config)
        outcome = Outcome([name for name in runs if Run(folder / name).is_finished])
        waiting = [name for name in runs if name not in outcome.finished]
        for name in waiting:
            write_text(Run(folder / name).config_file, config_to_yaml(runs[name]))
        _name_rows(folder, rows or {})
        log.info(f"Sweep {folder}: {len(runs)} runs, {len(outcome.finished)} already finished")
        if waiting:
            unfinished = {name: runs[name] for name in waiting}
            takes_any_gpu = all(c.runtime.device in ("auto", "cuda") for c in unfinished.values())
            workers = worker_environments(_gpus() if takes_any_gpu else [], jobs)
            _train_all(unfinished, folder, workers, outcome, deadline)
    return outcome


def _name_rows(folder: Path, rows: dict[str, str]) -> None:
    """Keep the sweep file's name of each run's row, for reports. Earlier runs keep theirs."""
    if rows:
        write_json(folder / folders.ROW_NAMES_FILE, folders.row_names_in(folder) | rows)


def _check_same_recipe(run: Run, config: Config) -> None:
    """Refuse a folder that holds anything but the run that this config describes."""
    if not run.is_planned:
        if run.path.exists() and not run.is_empty():
            raise UserError(f"{run.path} holds other files. Choose another --run-dir.")
        return
    old, new = recipe(run.config), recipe(config)
    if changed := [key for key in {**old, **new} if old.get(key) != new.get(key)]:
        raise UserError(
            f"{run.path} was made with {changed[0]}={old.get(changed[0])}, not "
            f"{new.get(changed[0])}. Repeat the sweep's first command, or choose another --run-dir."
        )


def _check_plugins(run: Run, config: Config) -> None:
    """Warn if a plug-in has been edited since this run of the sweep began."""
    if not plugins_used(config):
        return
    if run.is_finished:
        stored, state = run.results.get("plugin_digests", {}), "Its score is the old code's"
    else:
        start = None
        with suppress(UserError):  # the run itself will fail, and say why
            start = run.newest()
        stored, state = start.plugin_digests if start else {}, "It goes on with the new code"
    advice = f"{state}. To train it anew, choose another --run-dir."
    warn_of_edited_plugins(config, stored, run.path, advice)


def _gpus() -> list[str]:
    """List the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(number) for number in range(count)]


def worker_environments(gpus: list[str], jobs: int | None) -> list[dict[str, str]]:
    """Give each worker's environment variables: the GPUs in turn, and a share of the cores.

    Trainings that compete for the same cores are far slower than their share.
    """
    jobs = jobs or max(1, len(gpus))
    environments: list[dict[str, str]] = [{} for _ in range(jobs)]
    for number, environment in enumerate(environments):
        if jobs > 1:
            environment["OMP_NUM_THREADS"] = str(max(1, usable_cores() // jobs))
        if gpus:
            environment["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
    return environments


def _start(run: Path, config: Config, environment: dict[str, str]) -> Process:
    """Start the training of one run's folder, from wherever it stopped."""
    # A resume would take the stored ones for another machine's, and fall back to the defaults.
    explicit = [f"runtime.device={config.runtime.device}", f"data.root={config.data.root or ''}"]
    named = {plugins.VARIABLE: os.pathsep.join(plugins.named)}
    return start(["train", f"--resume={run}", *explicit], Run(run).log_file, environment | named)


def _train_all(
    runs: Plan,
    folder: Path,
    workers: list[dict[str, str]],
    outcome: Outcome,
    deadline: float,
) -> None:
    """Keep each worker busy until all runs have ended or time is up, and fill in `outcome`."""
    active: dict[int, tuple[str, Process]] = {}  # the run of each busy worker
    waiting, done = deque(runs), len(outcome.finished)
    time_left = TimeLeft(runs, len(workers))
    try:
        with track("Runs", done + len(waiting), done) as advance:
            while (waiting or active) and monotonic() < deadline:
                for worker, environment in enumerate(workers):
                    if waiting and worker not in active:
                        name = waiting.popleft()
                        active[worker] = name, _start(folder / name, runs[name], environment)
                        time_left.start(name, monotonic())
                sleep(_POLL_SECONDS)
                status = _look_at(folder, time_left)
                advance(0, status, time_left.seconds(monotonic()))
                for worker, (name, process) in list(active.items()):
                    if process.poll() is not None:
                        del active[worker]
                        _record_end(folder / name, process.wait(), outcome)
                        time_left.end(name, monotonic())
                        advance(1, "", time_left.seconds(monotonic()))
    except Stopped as stop:
        stop.args = (f"Stopped. {_stop_all(active.values())}",)
        raise
    finally:
        ending = _stop_all(active.values())
    if waiting or active:
        log.info(f"Time is up. {ending}")


def _stop_all(active: Collection[tuple[str, Process]]) -> str:
    """Ask each run to finish its step and save, and give the sentences that say how it went."""
    for _, process in active:  # on Windows, SIGTERM would kill it at once
        process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))
    clean_exits = {0, *(128 + number for number in stop_signals())}
    state = "Every run is saved"
    if killed := [name for name, process in active if process.wait() not in clean_exits]:
        state = f"{', '.join(killed)} ended without a new checkpoint"
    return f"{state}. The same command goes on from here."


def _last_line(path: Path) -> str:
    """Read a file's last line without reading all of it."""
    if not path.exists():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4096))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2]


def _look_at(folder: Path, time_left: TimeLeft) -> str:
    """Tell `time_left` how far each active run has come, and say so for the progress bar."""
    parts = []
    for name in time_left.active:
        try:
            line = json.loads(_last_line(Run(folder / name).metrics_file))
        except ValueError:
            parts.append(f"{name}: starting")
            continue
        time_left.observe(name, line["step"], line.get("epoch", 0), monotonic())
        parts.append(f"{name}: step {line['step']:,}")
    if untimed := time_left.untimed:
        parts.append(f"{counted(untimed, 'setting is', 'settings are')} not timed yet")
    return "; ".join(parts)


def _record_end(run: Path, status: int, outcome: Outcome) -> None:
    """Add a run that has ended with this exit status to `outcome`, and log it."""
    if status == 0:
        outcome.finished.append(run.name)
        results = Results.model_validate(Run(run).results)
        validation = results.validation.value if results.validation else None
        written = METRICS[results.metric].format
        if validation is not None:  # the test score waits, so that it tempts nobody to choose by it
            log.info(f"Finished {run.name}: {written(validation)} on validation")
        elif results.value is not None:
            log.info(f"Finished {run.name}: {written(results.value)}")
        else:
            log.info(f"Finished {run.name}")
    else:
        reason = f"killed by signal {-status}" if status < 0 else _last_line(Run(run).log_file)
        outcome.failed[run.name] = reason.removeprefix("Error: ")
        log.warning(f"{run.name} failed; see {Run(run).log_file}")

"""A search of settings by Optuna, whose whole state is a journal in a folder.

So a search goes on after any interruption, and processes that share the folder share the work.
A process holds a lock for as long as it runs a trial. A running trial whose lock is free was
therefore abandoned, and is tried again.
"""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from filelock import FileLock, Timeout
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState

from capsctl.config.search import Range, Settings, Space
from capsctl.errors import RunError, UserError
from capsctl.files import writing
from capsctl.metrics import Metric

# A trial calls this with each validation's score, and with its progress in steps that all trials
# share. It raises `optuna.TrialPruned` if the trial should end there.
Report = Callable[[float, int], None]
Objective = Callable[[Settings, Report], float]

_RANDOM_TRIALS = 5  # before the sampler trusts what it has seen, and the pruner too
_DRAWS = 300  # that must all repeat earlier trials, before a space counts as used up
_STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


class Trial(NamedTuple):
    """A trial that has ended."""

    number: int  # from 1
    settings: dict[str, Any]
    state: str  # complete, pruned or failed
    score: float | None  # on validation; of a pruned trial, the last one
    problem: str | None  # why it failed


class Search:
    """Looks for the settings in `space` with the best score. `opening` are tried first."""

    def __init__(
        self,
        folder: Path,
        name: str,
        space: Space,
        metric: Metric,
        opening: Sequence[Settings],
        seed: int,
    ) -> None:
        self.name, self.space, self.metric = name, space, metric
        self.opening, self.seed = opening, seed
        self._locks = folder / ".locks"
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with writing(folder):
            self._locks.mkdir(parents=True, exist_ok=True)
        journal = str(folder / "journal.log")
        with self.alone():
            self._study = optuna.create_study(
                study_name=name,
                storage=JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal))),
                direction="maximize" if metric.higher_is_better else "minimize",
                pruner=optuna.pruners.MedianPruner(n_startup_trials=_RANDOM_TRIALS),
                load_if_exists=True,
            )

    def alone(self) -> FileLock:
        """Give the lock that makes other processes wait, while this one reads and then writes."""
        return FileLock(self._locks / "folder")

    def run_trial(self, objective: Objective, most: float) -> Trial | None:
        """Run one more trial and give it, unless `most` have been run or are running."""
        with self.alone():
            self._queue_abandoned()
            count = len(self._counted())
            if count >= most:
                return None
            trial, settings = self._ask(count)
            running = self._lock_of(trial.number)
            running.acquire()

        def report(score: float, progress: int) -> None:
            trial.report(score, progress)
            if trial.should_prune():
                raise optuna.TrialPruned

        try:
            self._study.tell(trial, objective(settings, report))
        except optuna.TrialPruned:
            self._study.tell(trial, state=TrialState.PRUNED)
        except (RunError, UserError) as error:  # it diverged, or its settings do not go together
            trial.set_user_attr("problem", str(error))
            self._study.tell(trial, state=TrialState.FAIL)
        finally:
            running.release()
        place = [counted.number for counted in self._counted()].index(trial.number) + 1
        return next(ended for ended in self.trials if ended.number == place)

    def _ask(self, count: int) -> tuple[optuna.Trial, dict[str, Any]]:
        """Begin the trial that follows `count` others, and draw its settings."""
        is_queued = self._study.get_trials(False, [TrialState.WAITING])
        if count < len(self.opening) and not is_queued:
            self._study.enqueue_trial(dict(self.opening[count]))
        # A seed for each trial makes a resumed search the same search.
        with warnings.catch_warnings(action="ignore"):  # that `constant_liar` is experimental
            self._study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS,
                seed=hash((self.seed, count)) % 2**32,
                constant_liar=True,  # which keeps away from the trials that others are running
            )
        tried, trial = self._tried(), self._study.ask()
        # Among a few choices, the sampler often repeats itself, which would waste the trial.
        if self._settings_of(trial) in tried and (other := self._draw_other_than(tried)):
            self._study.tell(trial, state=TrialState.FAIL)  # which is not counted
            self._study.enqueue_trial(other.params)
            trial = self._study.ask()
        settings = self._settings_of(trial)
        trial.set_user_attr("settings", settings)
        return trial, settings

    def _settings_of(self, trial: optuna.Trial) -> dict[str, Any]:
        return {key: _suggest(trial, key, values) for key, values in self.space.items()}

    def _tried(self) -> list[Settings | None]:
        return [trial.user_attrs.get("settings") for trial in self._counted()]

    def _draw_other_than(self, tried: list[Settings | None]) -> optuna.Trial | None:
        """Draw settings that are not among these, outside the journal, if any are left."""
        scratch = optuna.create_study(sampler=optuna.samplers.RandomSampler(self.seed))
        drawn = (scratch.ask() for _ in range(_DRAWS + len(tried)))
        return next((trial for trial in drawn if self._settings_of(trial) not in tried), None)

    def has_tried_everything(self) -> bool:
        """Say whether another trial could only repeat one that has ended."""
        return self._draw_other_than([trial.settings for trial in self.trials]) is None

    def _lock_of(self, number: int) -> FileLock:
        return FileLock(self._locks / f"{self.name}-{number}", timeout=0)

    def _queue_abandoned(self) -> None:
        """Queue again the settings of each trial whose process has stopped."""
        for trial in self._study.get_trials(False, [TrialState.RUNNING]):
            try:
                with self._lock_of(trial.number):
                    # It may have ended well in the moment since the list was read.
                    if self._study.get_trials(False)[trial.number].state == TrialState.RUNNING:
                        self._study.tell(trial.number, state=TrialState.FAIL)
                        self._study.enqueue_trial(trial.params)
            except Timeout:
                continue

    def _counted(self) -> list[FrozenTrial]:
        """List the trials that have ended or are running, without the abandoned ones."""
        return [
            trial
            for trial in self._study.get_trials(False)
            if trial.state in (TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)
            or "problem" in trial.user_attrs
        ]

    @property
    def trials(self) -> list[Trial]:
        """List the trials that have ended, in any process."""
        return [
            Trial(
                number,
                trial.user_attrs["settings"],
                _STATES[trial.state],
                trial.value,
                trial.user_attrs.get("problem"),
            )
            for number, trial in enumerate(self._counted(), start=1)
            if trial.state in _STATES
        ]

    @property
    def best(self) -> Trial | None:
        """Give the complete trial with the best score, and of equals the first."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        return max(complete, key=lambda trial: self.metric.merit(trial.score or 0), default=None)


def _suggest(trial: optuna.Trial, key: str, values: Range | list[str]) -> object:
    """Draw one key's value. A number keeps three digits, as a person will type it again."""
    if not isinstance(values, Range):
        return trial.suggest_categorical(key, values)
    low, high = values
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(key, low, high, log=values.is_logarithmic)
    drawn = trial.suggest_float(key, low, high, log=values.is_logarithmic)
    rounded = float(f"{drawn:.3g}")
    return rounded if low <= rounded <= high else drawn

"""How long a sweep still needs.

A count of finished runs says nothing until the first one ends, and misleads when runs differ. So
each run is expected to last as long as the others of its setting, and a run that is under way is
timed by its own steps.
"""

import json
import math
import statistics
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from capsctl.config import Config, flat_config
from capsctl.config.keys import facts_of
from capsctl.training.schedule import total_steps


def setting_of(config: Config) -> str:
    """Identify a run's setting, which it shares with its other seeds and folds."""
    keys = {k: v for k, v in flat_config(config).items() if not facts_of(k).incidental}
    return json.dumps(keys, sort_keys=True)


def one_of_each_first(runs: Mapping[str, Config]) -> dict[str, Config]:
    """Put every setting's first run before any second one, so that all are timed early."""
    seen: Counter[str] = Counter()
    turns = {}
    for name, config in runs.items():
        turns[name] = seen[setting_of(config)]
        seen[setting_of(config)] += 1
    return {name: runs[name] for name in sorted(runs, key=turns.__getitem__)}


@dataclass
class _Watched:
    """What has been seen of a run that is under way. Times are in seconds."""

    started: float
    first_step: int = 0  # the first that was seen logged...
    first_time: float = 0  # ...and when
    step: int = 0
    step_seconds: float | None = None
    last_time: float = 0


class TimeLeft:
    """Is told what a sweep's runs do, and estimates the seconds until all have ended."""

    def __init__(self, waiting: Mapping[str, Config], workers: int) -> None:
        self.configs, self.workers = dict(waiting), workers
        self.settings = {name: setting_of(config) for name, config in waiting.items()}
        self.waiting = set(waiting)
        self.active: dict[str, _Watched] = {}
        self.steps_per_epoch = 1  # of the run that logged last; the others' is taken to be alike
        self.steps: dict[str, int] = {}  # of each setting that has logged a step
        self.step_seconds: dict[str, float] = {}  # of each setting that is timed
        self.before: list[float] = []  # what runs took before their first step...
        self.after: list[float] = []  # ...and after their last

    def start(self, name: str, now: float) -> None:
        """Note that a run's process has been started."""
        self.waiting.discard(name)
        self.active[name] = _Watched(now)

    def observe(self, name: str, step: int, epoch: float, now: float) -> None:
        """Take in the latest line that a run has logged."""
        run, setting = self.active[name], self.settings[name]
        if step == run.step or not epoch:
            return
        self.steps_per_epoch = max(1, round(step / epoch))
        self.steps[setting] = max(step, total_steps(self.configs[name].train, self.steps_per_epoch))
        if not run.first_step or step < run.step:  # a resumed run goes back to its checkpoint
            run.first_step, run.first_time = step, now
        else:
            is_first_timing = run.step_seconds is None
            run.step_seconds = (now - run.first_time) / (step - run.first_step)
            self.step_seconds[setting] = run.step_seconds
            if is_first_timing:
                stepping = run.first_step * run.step_seconds
                self.before.append(max(0, run.first_time - run.started - stepping))
        run.step, run.last_time = step, now

    def end(self, name: str, now: float) -> None:
        """Note that a run's process has ended."""
        run = self.active.pop(name)
        if run.step:
            self.after.append(now - run.last_time)
            self.steps[self.settings[name]] = run.step  # it may have stopped early

    @property
    def untimed(self) -> int:
        """Count the settings still to run whose speed is only assumed to be like the others'."""
        return len({self.settings[name] for name in self.waiting} - set(self.step_seconds))

    def seconds(self, now: float) -> float:
        """Give the estimate, which is infinite while no step has been timed."""
        if not self.step_seconds:
            return math.inf
        before = statistics.median(self.before)
        after = statistics.median(self.after) if self.after else before
        usual = statistics.mean(self.step_seconds.values())

        def from_step(name: str, step: int) -> float:
            setting, train = self.settings[name], self.configs[name].train
            steps = self.steps.get(setting) or total_steps(train, self.steps_per_epoch)
            rest = max(0, steps - step) * self.step_seconds.get(setting, usual) + after
            return rest if step else before + rest

        of_active = [
            max(0, from_step(name, run.step) - (now - (run.last_time or run.started)))
            for name, run in self.active.items()
        ]
        each = [*of_active, *(from_step(name, 0) for name in self.waiting)]
        return max(sum(each) / self.workers, *each, 0)

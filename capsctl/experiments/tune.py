"""`capsctl tune`: search a config's settings on validation data, and write the best config."""

import csv
import io
import logging
import math
import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from capsctl import progress
from capsctl.commands.train import run_name
from capsctl.config import config_to_yaml, with_overrides
from capsctl.config.layers import Layer, file_layers, override_layer
from capsctl.config.loading import resolve
from capsctl.config.presets import find_config
from capsctl.config.search import (
    Settings,
    checked_space,
    describe_space,
    opening_trials,
    split_arguments,
    usual_space,
    with_settings,
)
from capsctl.errors import RunError, Stopped, UserError
from capsctl.experiments.folders import claim, default_folder, plugin_flags, recipe
from capsctl.experiments.search import Report, Search, Trial
from capsctl.experiments.trainings import Figures, Trainings, quietly, with_few_validations
from capsctl.figures import console
from capsctl.files import inert, write_text
from capsctl.metrics import Metric
from capsctl.tasks import task_for

log = logging.getLogger(__name__)

_DEFAULT_TRIALS = 20
_TENTHS_BEFORE_PRUNING = 4  # a high learning rate looks bad at first, and may win in the end
_TRIALS_SHOWN = 10


class _TimeIsUpError(Exception):
    """Ends the trial that is running when `--minutes` have passed."""


def tune(
    name: str,
    arguments: Sequence[str],
    trials: int | None = None,
    minutes: float | None = None,
    folder: Path | None = None,
) -> None:
    """Run trials until the folder holds `trials` of them, or this process has used `minutes`."""
    deadline = math.inf if minutes is None else monotonic() + 60 * minutes
    fixed, space = split_arguments(arguments)
    layers = [*file_layers(find_config(name)), override_layer(fixed)]
    config = resolve(layers, name)
    if not space:
        given = {argument.partition("=")[0] for argument in fixed}
        space = {key: values for key, values in usual_space(config).items() if key not in given}
    if not space:
        raise UserError("Nothing is left to search. Add KEY=LOW..HIGH or KEY=V1,V2.")
    space = checked_space(space, layers, name)
    identity = recipe(config) | {"the search": describe_space(space)}
    folder = folder or default_folder(f"tune-{run_name(name)}", identity)

    tuning = _Tuning(name, layers, deadline)
    claim(folder, "tune.json", identity | {"the training data": tuning.fingerprint})
    log.info(f"Tune     {folder}: {describe_space(space)}, by validation {tuning.metric.title}")
    search = Search(
        folder, "tune", space, tuning.metric, opening_trials(config, space), config.seed
    )
    try:
        tuning.run(search, folder, trials or (_DEFAULT_TRIALS if minutes is None else math.inf))
    except _TimeIsUpError:
        log.info("Time is up. The same command goes on from here.")
    except Stopped as stop:
        stop.args = ("Stopped. The same command goes on, and repeats the trial that was running.",)
        raise
    tuning.write(search, folder)
    _show(search, folder)


class _Tuning:
    """Trains and scores the trials of one config."""

    def __init__(self, name: str, layers: list[Layer], deadline: float) -> None:
        self.name, self.layers, self.deadline = name, layers, deadline
        self.trainings = Trainings()
        config = resolve(layers, name)
        if "val" not in self.trainings.dataset(config).splits:
            log.info("This config holds nothing out, so the trials have data.val_fraction=0.1.")
            self.layers = [*layers, override_layer(["data.val_fraction=0.1"])]
        spec = self.trainings.dataset(config).spec
        task, self.fingerprint = task_for(spec), spec.fingerprint
        # A model that learns without labels is judged by its loss.
        loss = Metric(task.validated_loss, task.validated_loss.replace("_", " "), False)
        self.metric = task.selecting(balanced=config.data.balance != "none") or loss
        self.on_progress = lambda share: None  # is told how much of the running trial is done

    def run(self, search: Search, folder: Path, most: float) -> None:
        """Run trials, and keep the folder's files and the progress shown up to date."""
        started, earlier = monotonic(), len(search.trials)
        total = None if most == math.inf else int(most)
        ended = earlier  # in any process

        with progress.track("Trials", total, min(earlier, total or earlier)) as advance:

            def show_progress(share: float) -> None:
                now, done = monotonic(), ended - earlier + share
                by_trials = (now - started) / done * (most - earlier - done) if done else math.inf
                advance(0, "", max(0, min(by_trials, self.deadline - now)))

            self.on_progress = show_progress
            while monotonic() < self.deadline:
                if ended < most and search.has_tried_everything():
                    log.info("Every combination of these settings has been tried.")
                    return
                with quietly(), progress.shown_by(progress.silent):
                    trial = search.run_trial(self.score, most)
                if trial is None:
                    return
                log.info(describe_trial(trial, self.metric))
                self.write(search, folder)
                before, ended = ended, len(search.trials)
                advance(ended - before)
        raise _TimeIsUpError

    def score(self, settings: Settings, report: Report) -> float:
        """Train with these settings, and give the validation score: with folds, its mean."""
        config = with_settings(self.layers, settings, self.name)
        folds = config.data.folds or 1
        scores: list[float] = []
        reported: set[int] = set()

        def watch(line: Figures, share: float) -> None:
            if monotonic() > self.deadline:
                raise _TimeIsUpError
            self.on_progress((len(scores) + share) / folds)
            score = line.get(f"val_{self.metric.name}")
            tenths = 10 * len(scores) + round(10 * share)
            is_news = score is not None and tenths not in reported
            if is_news and _TENTHS_BEFORE_PRUNING <= tenths < 10 * folds:
                reported.add(tenths)
                report(statistics.mean([*scores, line[f"val_{self.metric.name}"]]), tenths)

        for fold in range(folds):
            of_fold = with_overrides(config, f"data.fold={fold}")
            dataset = self.trainings.dataset(of_fold)
            trained = self.trainings.train(with_few_validations(of_fold, dataset), dataset, watch)
            scores.append(trained.validation[self.metric.name])
        return statistics.mean(scores)

    def write(self, search: Search, folder: Path) -> None:
        """Write the table of all processes' trials, and the config of the best."""
        with search.alone():
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            writer.writerow(["trial", "state", f"val_{self.metric.name}", *search.space, "problem"])
            for trial in search.trials:
                values = [inert(str(value)) for value in trial.settings.values()]
                problem = inert(trial.problem or "")
                writer.writerow([trial.number, trial.state, trial.score, *values, problem])
            write_text(folder / "trials.csv", text.getvalue())
            if best := search.best:
                config = with_settings(self.layers, best.settings, self.name)
                write_text(folder / "best.yaml", config_to_yaml(config))


def describe_trial(trial: Trial, metric: Metric) -> str:
    """Say in a line what a trial tried, and how it went."""
    settings = " ".join(f"{key}={value}" for key, value in trial.settings.items())
    outcome = {
        "complete": metric.format(trial.score),
        "pruned": f"pruned at {metric.format(trial.score)}",
        "failed": f"failed: {trial.problem}",
    }[trial.state]
    return f"Trial {trial.number}: {settings}: {outcome}"


def _show(search: Search, folder: Path) -> None:
    """Print the best trials, and how to train the first of them."""
    trials, metric = search.trials, search.metric
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        if trials:
            raise RunError(f"No trial is complete. {describe_trial(trials[0], metric)}")
        console.say("No trial has ended yet.")
        return
    complete.sort(key=lambda trial: -metric.merit(trial.score or 0))
    rows = [[t.number, *t.settings.values(), metric.format(t.score)] for t in complete]
    console.table(["trial", *search.space, f"validation {metric.title}"], rows[:_TRIALS_SHOWN])
    states = [trial.state for trial in trials]
    counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    console.say(f"\nTrials: {counts}. All are in {folder / 'trials.csv'}.")
    console.say("The best of many validation scores is too good. For a fair one, train and test:")
    console.say(f"  {shlex.join(['capsctl', 'train', str(folder / 'best.yaml'), *plugin_flags()])}")

"""Carries out a study turn by turn, and fits its plan to the time that is left before each."""

import logging
import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic, process_time
from typing import NamedTuple

from capsctl import progress
from capsctl.errors import RunError, UserError, counted
from capsctl.experiments.study.contenders import PAIR, PRETRAINED, Contender
from capsctl.experiments.study.data import StudyData
from capsctl.experiments.study.plan import Plan, Planner, Stage
from capsctl.experiments.study.record import Entrant, Record, StudyFolder
from capsctl.experiments.study.speeds import Speed, measure_speed
from capsctl.experiments.study.turns import NoTrialError, Turns
from capsctl.experiments.study.wording import describe_plan, duration
from capsctl.experiments.trainings import Trainings, quietly

log = logging.getLogger(__name__)

_GRACE = 0.15  # the share by which the budget may be passed, to keep every part of the report
_REPORT_SECONDS = 12
_STEPS_WORTH_A_BACKBONE = 0.4  # it is left out if it would cut all trainings to a smaller share
_DOING = {
    Stage.TRIALS: "trial",
    Stage.SEEDS: "training",
    Stage.TESTS: "test",
    Stage.DISTURBED: "disturbed test",
    Stage.LESS_DATA: "less data",
}


class _Turn(NamedTuple):
    stage: Stage
    name: str  # of the contender
    number: int


class Workflow:
    """Runs what is left of a study. `started` is when this process began on it."""

    def __init__(
        self,
        folder: StudyFolder,
        record: Record,
        data: StudyData,
        planner: Planner,
        trainings: Trainings,
        started: float,
    ) -> None:
        self.folder, self.record, self.data = folder, record, data
        self.planner, self.trainings = planner, trainings
        self._began = started - record.seconds  # as if it had never been stopped
        self._clocks = monotonic(), process_time()
        self.turns: dict[str, Turns] = {}
        self.speeds: dict[str, Speed] = {}
        self._unread: dict[tuple[Stage, str], float] = {}  # seconds of a backbone's first pass

    @property
    def elapsed(self) -> float:
        return monotonic() - self._began

    def save(self) -> None:
        """Write the record, from which a later start goes on."""
        self.record.seconds = self.elapsed
        self.folder.write_record(self.record)

    # Planning.

    def prepare(self, contenders: Sequence[Contender], needs_backbone: bool) -> None:
        """Time the contenders, make the plan and say it. The user may have asked for a backbone."""
        record, is_new = self.record, self.record.plan is None
        if is_new:
            record.entrants, record.left_out = {c.name: Entrant() for c in contenders}, []
        log.info("Timing a few steps of each model, to make the plan.")
        for contender in contenders:
            if contender.name in record.entrants:
                try:
                    self._enter(contender)
                except UserError as error:
                    if needs_backbone or not is_new or not contender.name.startswith(PRETRAINED):
                        raise
                    self._leave_out_backbone(str(error))
        plan = self._fit_plan()
        is_cut_short = plan.steps < _STEPS_WORTH_A_BACKBONE * self.planner.full_steps
        if is_new and is_cut_short and not needs_backbone:
            self._leave_out_backbone("There was too little time. Give more --minutes.")
            plan = self._fit_plan()
        record.plan, seconds = plan, self._seconds_for(plan)
        if is_new and record.minutes is not None:
            record.had_time = self.elapsed + seconds <= (1 + _GRACE) * 60 * record.minutes
        self.save()

        log.info(f"Models   {', '.join(record.entrants)}")
        for number, line in enumerate(describe_plan(plan, self.planner, self.data)):
            log.info(f"{'' if number else 'Plan':<9}{line}")
        adapts = "" if record.minutes is None else "; the plan adapts to the machine's speed"
        log.info(f"Time     about {duration(seconds)} from now{adapts}")
        if not record.had_time:
            log.warning("Even this smallest plan needs more time than --minutes gives.")

    def _enter(self, contender: Contender) -> None:
        """Load a contender's data, and measure its speed."""
        name, trainings = contender.name, self.trainings
        with quietly(), progress.shown_by(progress.silent):
            for fold in reversed(range(self.data.folds)):
                config = contender.config({}, [f"data.fold={fold}", "train.max_steps=10"])
                dataset = trainings.dataset(config)
            speed = self.speeds[name] = measure_speed(trainings, config, dataset)
        self.turns[name] = Turns(
            contender, self.record.entrants[name], self.data, self.folder, trainings
        )
        sizes = {split: len(samples) for split, samples in dataset.splits.items()}
        self._unread[Stage.TRIALS, name] = speed.feature * (sizes["train"] + sizes["val"])
        self._unread[Stage.TESTS, name] = speed.feature * sizes["test"]

    def _leave_out_backbone(self, why: str) -> None:
        names = [name for name in self.record.entrants if name.startswith(PRETRAINED)]
        if names:
            self._leave_out(names, f"The models on a pretrained backbone are left out. {why}")

    def _leave_out(self, names: Sequence[str], sentence: str) -> None:
        for name in names:
            del self.record.entrants[name]
        self.record.left_out.append(sentence)
        log.warning(sentence)

    def _fit_plan(self) -> Plan:
        record = self.record
        if record.minutes is None:
            return record.plan or self.planner.usual()
        budget = 60 * record.minutes
        # Parts of the report are only given up if the machine has slowed down since the start.
        may_give_up = record.had_time and Stage.SEEDS in record.begun
        grace = _GRACE * budget if may_give_up else math.inf
        left = budget - self.elapsed
        return self.planner.fitted(self._seconds_for, left, record.plan, record.begun, grace)

    def _names_in(self, stage: Stage) -> Sequence[str]:
        return PAIR if stage in (Stage.DISTURBED, Stage.LESS_DATA) else list(self.record.entrants)

    def _done(self, stage: Stage, name: str) -> int:
        return self.record.entrants[name].turns.get(stage, 0)

    def _seconds_for(self, plan: Plan) -> float:
        """Estimate all that is left of a plan, with the report."""
        seconds = 0.0
        for stage in Stage:
            for name in self._names_in(stage):
                turns = max(0, plan.rounds(stage) - self._done(stage, name))
                seconds += turns * self.speeds[name].turn(stage, plan)
                seconds += self._unread.get((stage, name), 0) if self._has_work(name, plan) else 0
        # A machine that is shared gives this process only a part of each second.
        crowding = (monotonic() - self._clocks[0]) / max(1e-3, process_time() - self._clocks[1])
        return seconds + _REPORT_SECONDS * min(5, max(1, crowding))

    def _has_work(self, name: str, plan: Plan) -> bool:
        return self._done(Stage.TESTS, name) < plan.seeds

    def _next_turn(self, plan: Plan) -> _Turn | None:
        """Find who is next: in the first unfinished stage, whoever has had the fewest turns."""
        for stage in Stage:
            name = min(self._names_in(stage), key=lambda name: self._done(stage, name))
            if self._done(stage, name) < plan.rounds(stage):
                return _Turn(stage, name, self._done(stage, name))
        return None

    # Working.

    def run(self) -> None:
        """Take turns until the plan has none left."""
        record, scores = self.record, {}
        with progress.track("Study (%)", 100) as advance:
            self._advance, self._percent = advance, 0
            while turn := self._next_turn(plan := self._fit_plan()):
                stage, name, number = turn
                if stage == Stage.TESTS and record.chosen is None:
                    self._choose()
                record.plan, record.begun[stage] = plan, number + 1
                self.save()
                if (score := self._take(turn, plan)) is not None:
                    scores[name] = score
                following = self._next_turn(plan)
                if scores and (following is None or following[::2] != (stage, number)):
                    written = self.data.metric.format
                    listed = ", ".join(f"{name} {written(score)}" for name, score in scores.items())
                    log.info(f"{_DOING[stage].title()} {number + 1}, on validation: {listed}")
                    scores = {}
        record.plan = plan
        self.save()

    def _take(self, turn: _Turn, plan: Plan) -> float | None:
        """Take one turn, learn from how long it took, and give its validation score."""
        stage, name, number = turn
        speed, started = self.speeds[name], monotonic()
        expected, unread = speed.turn(stage, plan), self._unread_for(turn)
        try:
            with quietly(), self._showing_progress(turn, plan, expected + unread):
                score = self.turns[name].take(stage, number, plan)
        except RunError as error:
            is_its_own_fault = isinstance(error, NoTrialError) or "not finite" in str(error)
            if name in PAIR or not is_its_own_fault:
                raise RunError(f"{name}: {error}") from error
            self._leave_out([name], f"{name} is left out. {error}")
            return None
        self.record.entrants[name].turns[stage] = number + 1
        self.save()
        if unread < 0.1 * expected:
            speed.observe(expected, monotonic() - started, speed.turn(Stage.SEEDS, plan))
        return score

    def _unread_for(self, turn: _Turn) -> float:
        """Give the seconds of a backbone's first pass that fall into this turn, and forget them."""
        seconds = self._unread.pop((Stage.TRIALS, turn.name), 0)
        if turn.stage == Stage.TESTS:
            seconds += self._unread.pop((Stage.TESTS, turn.name), 0)
        return seconds

    @contextmanager
    def _showing_progress(self, turn: _Turn, plan: Plan, expected: float) -> Iterator[None]:
        """Show the whole study's progress in place of that of the jobs inside a turn."""
        stage, name, number = turn
        status = f"{name}, {_DOING[stage]} {number + 1} of {plan.rounds(stage)}"
        later = self._seconds_for(plan) - self.speeds[name].turn(stage, plan)
        ends, advance = monotonic() + expected, self._advance

        def update(amount: int, status_of_job: str = "", seconds_left: float | None = None) -> None:
            left = later + max(0, ends - monotonic())
            percent = max(self._percent, min(99, int(100 * self.elapsed / (self.elapsed + left))))
            advance(percent - self._percent, status, left)
            self._percent = percent

        @contextmanager
        def display(description: str, total: int | None, done: int) -> Iterator[progress.Advance]:
            yield update  # type: ignore[misc]

        with progress.shown_by(display):
            yield

    def _choose(self) -> None:
        """Choose the best contender and its best run by validation, before anything is tested."""
        merit = self.data.metric.merit
        merits = {
            name: [merit(final.validation) for final in entrant.finals]
            for name, entrant in self.record.entrants.items()
        }
        name = max(merits, key=lambda name: statistics.mean(merits[name]))
        self.record.chosen = name, merits[name].index(max(merits[name]))
        runs = counted(sum(map(len, merits.values())), "run")
        log.info(f"Validation chooses {name}. Now each of the {runs} is tested, once.")

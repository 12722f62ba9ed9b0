"""`report --against`: whether a row's score differs from another's by more than chance.

docs/reference/statistics.md says which test applies when.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from capsctl.errors import UserError
from capsctl.experiments.results import Entry
from capsctl.experiments.rows import Experiment
from capsctl.figures.tables import Difference, Row
from capsctl.run.outcomes import unpack

Repeats = dict[tuple[int, int], Entry]  # the runs that have a score, by seed and fold

_FEWEST_RUNS = 3
_TOO_FEW = "too few runs to tell"
# The settings, or sections of them, that say where test images come from.
_SOURCE_KEYS = ("name", "path", "image_dir", "sheet", "source.", "digit_shift", "viewpoints")


def against(experiments: Sequence[Experiment], wanted: str) -> list[Experiment]:
    """Give each row its difference from the row that `--against WANTED` means."""
    base = find_row(experiments, wanted)
    baseline, theirs = experiments[base][0], _repeats(experiments[base][1])
    if not theirs:
        raise UserError(f"--against {wanted}: no run of that row is finished and has a score.")
    found: dict[int, Difference] = {}
    for number, (row, runs) in enumerate(experiments):
        if number == base:
            found[number] = Difference(None, "the baseline")
        elif row.settings["data"] != baseline.settings["data"]:
            found[number] = Difference(None, "other data")
        elif row.metric not in (None, baseline.metric):
            found[number] = Difference(None, "another metric")
        else:
            found[number] = _difference(_repeats(runs), theirs)
    corrected = _holm({n: d.p_value for n, d in found.items() if d.p_value is not None})
    return [
        (replace(row, difference=found[number]._replace(p_value=corrected.get(number))), runs)
        for number, (row, runs) in enumerate(experiments)
    ]


def find_row(experiments: Sequence[Experiment], wanted: str) -> int:
    """Find the one row that `wanted` means, and give its index.

    That may be its settings, such as `model.head=softmax`; the name of one of its runs, or of a
    sweep file's row; its number; or the value of one setting.
    """

    def has_settings(row: Row) -> bool:
        own = set()
        for key, value in row.settings.items():
            own |= {f"{key}={value}", f"{key.rpartition('.')[2]}={value}"}
        return set(wanted.split(",")) <= own

    def has_run(runs: list[Entry]) -> bool:
        return any(f"{run.name}_".startswith(f"{Path(wanted).name}_") for run in runs)

    for matches in (
        [wanted == row.name for row, _ in experiments],
        [has_settings(row) for row, _ in experiments],
        [has_run(runs) for _, runs in experiments],
        [wanted == str(number + 1) for number in range(len(experiments))],
        [wanted in row.settings.values() for row, _ in experiments],
    ):
        if matches.count(True) == 1:
            return matches.index(True)
    listing = "".join(
        f"\n  {number}: {row.title} ({runs[0].name})"
        for number, (row, runs) in enumerate(experiments, start=1)
    )
    raise UserError(f"--against {wanted} is not exactly one row. Give one of these:{listing}")


def _repeats(runs: list[Entry]) -> Repeats:
    return {run.repeat: run for run in runs if run.results and run.results.value is not None}


def _score(run: Entry) -> float:
    assert run.results is not None and run.results.value is not None
    return run.results.value


def _difference(ours: Repeats, theirs: Repeats) -> Difference:
    """Compare two rows by the test that suits their numbers of runs."""
    if not ours:
        return Difference(None, _TOO_FEW)
    if len(ours) == len(theirs) == 1:
        return _over_images(*ours.values(), *theirs.values())
    shared = sorted(ours.keys() & theirs.keys())
    is_paired = len(shared) >= _FEWEST_RUNS
    our_scores = [_score(ours[repeat]) for repeat in (shared if is_paired else ours)]
    their_scores = [_score(theirs[repeat]) for repeat in (shared if is_paired else theirs)]
    found = t_test_over_runs(our_scores, their_scores, is_paired)

    pairs = [(ours[repeat], theirs[repeat]) for repeat in shared]
    if not pairs:  # other seeds may cut other test images, but they must come from one source
        pairs = [(next(iter(ours.values())), next(iter(theirs.values())))]
        if _source(pairs[0][0]) == _source(pairs[0][1]):
            return found
    for pair in pairs:
        if found.p_value is not None and (doubt := _why_not_the_same_images(*pair)):
            return found._replace(test=f"{found.test}, {doubt}")
    return found


def t_test_over_runs(ours: list[float], theirs: list[float], is_paired: bool) -> Difference:
    """Compare two lists of runs' scores by the paired t-test, or else by Welch's."""
    from scipy import stats

    change = statistics.mean(ours) - statistics.mean(theirs)
    if min(len(ours), len(theirs)) < _FEWEST_RUNS:
        return Difference(change, _TOO_FEW)
    spread = np.std(np.subtract(ours, theirs)) if is_paired else np.std(ours) + np.std(theirs)
    if spread < 1e-12:
        return Difference(change, "the runs do not vary, so no test applies")
    if is_paired:
        test, result = f"paired t, {len(ours)} pairs", stats.ttest_rel(ours, theirs)
    else:
        test, result = "Welch's t, unpaired", stats.ttest_ind(ours, theirs, equal_var=False)
    low, high = map(float, result.confidence_interval())
    return Difference(change, test, low, high, float(result.pvalue))


def _why_not_the_same_images(first: Entry, second: Entry) -> str | None:
    """Say why two runs' test images cannot be taken for the same ones, if they cannot.

    Names are no proof, as many data sets have a `cat/1.png`. Pixels are, if both runs read them
    alike. Otherwise, as at two image sizes, the images must come from the same place.
    """
    ours, theirs = (run.results and run.results.outcomes for run in (first, second))
    is_same_source = _source(first) == _source(second)
    if ours and theirs:
        if ours.pixels and ours.pixels == theirs.pixels:
            return None
        if ours.images != theirs.images or (ours.reading and ours.reading == theirs.reading):
            return "on different test images"
    return None if is_same_source else "perhaps on different test images"


def _source(run: Entry) -> dict[str, object]:
    prefixes = tuple(f"data.{key}" for key in _SOURCE_KEYS)
    return {key: value for key, value in run.settings.items() if key.startswith(prefixes)}


def _over_images(first: Entry, second: Entry) -> Difference:
    """Compare two single runs, image by image."""
    change, ours, theirs = _score(first) - _score(second), first.results, second.results
    no_record = Difference(change, f"{_TOO_FEW}, and no record of each image")
    if not (ours and theirs and ours.outcomes and theirs.outcomes and ours.total):
        return no_record
    if not all(record.correct or record.values for record in (ours.outcomes, theirs.outcomes)):
        return no_record
    if doubt := _why_not_the_same_images(first, second):
        return Difference(change, f"{_TOO_FEW}, {doubt}")

    gains = np.subtract(ours.outcomes.numbers(ours.total), theirs.outcomes.numbers(ours.total))
    caveat = "these two runs only"
    if groups := ours.outcomes.groups or theirs.outcomes.groups:
        found = t_test_over_images(change, gains, unpack(groups))
    else:
        if ours.groups or theirs.groups:  # results from before format 3 do not list them
            caveat += ", ignoring groups"
        is_right_or_wrong = ours.outcomes.correct is not None
        found = mcnemar(change, gains) if is_right_or_wrong else t_test_over_images(change, gains)
    return found if found.p_value is None else found._replace(test=f"{found.test}, {caveat}")


def mcnemar(change: float, gains: np.ndarray) -> Difference:
    """Do McNemar's exact test on each image's gain: 1, 0 or -1.

    The interval is that of Agresti and Min (2005), who add half an image to each of the four ways
    in which two runs can be right and wrong.
    """
    from scipy.stats import binomtest

    won, lost, total = int((gains > 0).sum()), int((gains < 0).sum()), len(gains) + 2
    centre = (won - lost) / total
    reach = 1.96 * math.sqrt(won + lost + 1 - (won - lost) ** 2 / total) / total
    p_value = binomtest(won, won + lost).pvalue if won + lost else 1.0
    return Difference(change, "McNemar", centre - reach, centre + reach, float(p_value))


def t_test_over_images(
    change: float, gains: np.ndarray, groups: Sequence[float] | None = None
) -> Difference:
    """Do a t-test of `change`, with the standard error that the images' own `gains` give.

    Given the number of each image's group, it counts each group as one observation.
    """
    from scipy import stats

    pulls = (gains - gains.mean()) / len(gains)
    if groups is not None:
        pulls = np.bincount(np.array(groups, int), pulls)
    if len(pulls) < 2 or not np.abs(pulls).max() > 1e-12:
        return Difference(change, "the images' differences do not vary, so no test applies")
    error = math.sqrt(np.square(pulls).sum() * len(pulls) / (len(pulls) - 1))
    student = stats.t(len(pulls) - 1)
    reach, p_value = float(student.ppf(0.975)) * error, 2 * float(student.sf(abs(change) / error))
    test = "paired t over images" if groups is None else f"paired t over {len(pulls):,} groups"
    return Difference(change, test, change - reach, change + reach, p_value)


def _holm(p_values: dict[int, float]) -> dict[int, float]:
    """Correct each row's p-value for the number of rows that were tested, by Holm's method."""
    corrected, highest = {}, 0.0
    for rank, row in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[row])
        corrected[row] = min(1.0, highest)
    return corrected

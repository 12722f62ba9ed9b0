"""`report --against`: whether a row's score differs from another's by more than chance."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from capsctl.errors import UserError
from capsctl.experiments.results import Entry, Results
from capsctl.figures.tables import Difference, Row
from capsctl.run.outcomes import Outcomes

Group = tuple[Row, list[Entry]]
Repeats = dict[tuple[int, int], Results]  # by seed and fold

_FEWEST_RUNS = 3
_TOO_FEW = "too few runs to tell"


def find_row(groups: Sequence[Group], wanted: str) -> int:
    """By its settings, such as `model.head=softmax`; by the name of a run, or of a sweep file's
    row; or by its number."""

    def has_settings(row: Row) -> bool:
        own = {f"{name}={v}" for k, v in row.settings.items() for name in (k, k.rpartition(".")[2])}
        return set(wanted.split(",")) <= own

    def has_run(members: list[Entry]) -> bool:
        return any(f"{entry.name}_".startswith(f"{Path(wanted).name}_") for entry in members)

    for matches in (
        [has_settings(row) for row, _ in groups],
        [has_run(members) for _, members in groups],
        [wanted == str(number + 1) for number in range(len(groups))],
        [wanted in row.settings.values() for row, _ in groups],
    ):
        if sum(matches) == 1:
            return matches.index(True)
    listing = "".join(
        f"\n  {number}: {row.title} ({members[0].name})"
        for number, (row, members) in enumerate(groups, start=1)
    )
    raise UserError(f"--against {wanted} is not exactly one row. Give one of these:{listing}")


def _repeats(members: list[Entry]) -> Repeats:
    return {
        (e.config.seed, e.config.data.fold): e.results
        for e in members
        if e.results and e.results.value is not None
    }


def _two_runs(ours: Results, theirs: Results) -> Difference:
    """Compare two single runs, image by image."""
    change = (ours.value or 0) - (theirs.value or 0)
    if not (ours.outcomes and theirs.outcomes and ours.total):
        return Difference(change, f"{_TOO_FEW}, and no record of each image")
    if ours.outcomes.images != theirs.outcomes.images:
        return Difference(change, f"{_TOO_FEW}, on different test images")
    if ours.outcomes.correct is None:
        found = _paired_over_images(change, ours.outcomes, theirs.outcomes)
    else:
        found = _mcnemar(change, ours.outcomes, theirs.outcomes, ours.total)
    if found.p_value is None:
        return found
    caveat = "these two runs only, ignoring groups" if ours.groups else "these two runs only"
    return found._replace(test=f"{found.test}, {caveat}")


def _mcnemar(change: float, ours: Outcomes, theirs: Outcomes, images: int) -> Difference:
    """Do McNemar's exact test, with the interval of Agresti and Min (2005)."""
    from scipy.stats import binomtest

    won, lost, total = ours.right_alone(theirs), theirs.right_alone(ours), images + 2
    centre = (won - lost) / total
    spread = 1.96 * math.sqrt(won + lost + 1 - (won - lost) ** 2 / total) / total
    p = binomtest(won, won + lost).pvalue if won + lost else 1.0
    return Difference(change, "McNemar", centre - spread, centre + spread, float(p))


def _paired_over_images(change: float, ours: Outcomes, theirs: Outcomes) -> Difference:
    """Do a t-test of `change`, with the standard error that the images' own differences give."""
    from scipy import stats

    differences = [a - b for a, b in zip(ours.numbers(), theirs.numbers(), strict=True)]
    if len(differences) < 2 or not (error := float(stats.sem(differences))) > 0:
        return Difference(change, "the images' differences do not vary, so no test applies")
    student = stats.t(len(differences) - 1)
    spread, p = float(student.ppf(0.975)) * error, 2 * float(student.sf(abs(change) / error))
    return Difference(change, "paired t over images", change - spread, change + spread, p)


def _difference(ours: Repeats, theirs: Repeats) -> Difference:
    from scipy import stats

    if not ours:
        return Difference(None, _TOO_FEW)
    if len(ours) == len(theirs) == 1:
        return _two_runs(*ours.values(), *theirs.values())
    shared = sorted(ours.keys() & theirs.keys())
    paired = len(shared) >= _FEWEST_RUNS
    a, b = (
        [side[key].value or 0.0 for key in (shared if paired else side)] for side in (ours, theirs)
    )
    change = statistics.mean(a) - statistics.mean(b)
    if min(len(a), len(b)) < _FEWEST_RUNS:
        return Difference(change, _TOO_FEW)
    spreads = [[x - y for x, y in zip(a, b, strict=True)]] if paired else [a, b]
    if max(map(statistics.stdev, spreads)) < 1e-12:
        return Difference(change, "the runs do not vary, so no test applies")
    result = stats.ttest_rel(a, b) if paired else stats.ttest_ind(a, b, equal_var=False)
    test = f"paired t, {len(a)} pairs" if paired else "Welch's t, unpaired"
    tested = [(ours[key].outcomes, theirs[key].outcomes) for key in shared]
    if any(x and y and x.images != y.images for x, y in tested):
        test += ", on different test images"
    low, high = map(float, result.confidence_interval())
    return Difference(change, test, low, high, float(result.pvalue))


def _holm(values: dict[int, float]) -> dict[int, float]:
    corrected, highest = {}, 0.0
    for rank, row in enumerate(sorted(values, key=values.__getitem__)):
        corrected[row] = highest = min(1.0, max(highest, (len(values) - rank) * values[row]))
    return corrected


def against(groups: Sequence[Group], wanted: str) -> list[Group]:
    base = find_row(groups, wanted)
    if not (theirs := _repeats(groups[base][1])):
        raise UserError(f"--against {wanted}: no run of that row is finished and has a score.")
    found: dict[int, Difference] = {}
    for number, (row, members) in enumerate(groups):
        if number == base:
            found[number] = Difference(None, "the baseline")
        elif row.settings["data"] != groups[base][0].settings["data"]:
            found[number] = Difference(None, "other data")
        elif row.metric not in (None, groups[base][0].metric):
            found[number] = Difference(None, "another metric")
        else:
            found[number] = _difference(_repeats(members), theirs)
    corrected = _holm({n: d.p_value for n, d in found.items() if d.p_value is not None})
    return [
        (replace(row, difference=found[number]._replace(p_value=corrected.get(number))), members)
        for number, (row, members) in enumerate(groups)
    ]

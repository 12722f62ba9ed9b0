"""Write the tables in when-capsules-help.md, as `capsctl report --against` gives them.

A mark such as `<!-- report: routers/* against dense -->` names result files under docs/results.
"""

import re
from pathlib import Path

from capsctl.experiments import significance
from capsctl.experiments.results import Entry, find_entries
from capsctl.experiments.rows import group
from capsctl.figures.tables import Row

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "evidence/when-capsules-help.md"
TABLE = re.compile(r"(<!-- report: (\S+) against (\S+) -->\n).*?(<!-- end -->\n)", re.DOTALL)
HEADER = ("", "Test accuracy, %", "Difference", "95% interval", "p (Holm)", "Parameters", "Seconds")


def cells(row: Row, members: list[Entry]) -> tuple[str, ...]:
    """Return the cells of one row, which sums up the runs in `members`."""
    comparison = row.difference
    assert row.mean is not None and comparison is not None
    compared = ("", "", "")
    if (
        comparison.difference is not None
        and comparison.low is not None
        and comparison.high is not None
    ):
        interval = f"{100 * comparison.low:+.1f} to {100 * comparison.high:+.1f}"
        compared = f"{100 * comparison.difference:+.1f}", interval, f"{comparison.p_value:.2g}"
    accuracy = f"{100 * row.mean:.1f}"
    if row.std is not None:
        accuracy += f" ± {100 * row.std:.1f}"
    return (
        f"`{members[0].name.partition('_')[0]}`",
        accuracy,
        *compared,
        f"{row.parameters:,}",
        f"{row.seconds:.0f}",
    )


def page() -> str:
    """Return the page's text, with every marked table written anew."""

    def fill(match: re.Match[str]) -> str:
        opening_mark, pattern, baseline, closing_mark = match.groups()
        files = sorted((DOCS / "results").glob(pattern))
        groups = significance.against(group(find_entries(files)), baseline)
        best_first = sorted(groups, key=lambda pair: pair[0].mean or 0, reverse=True)
        rows = [cells(row, members) for row, members in best_first]
        lines = (f"| {' | '.join(row)} |\n" for row in (HEADER, ["---"] * len(HEADER), *rows))
        return opening_mark + "".join(lines) + closing_mark

    return TABLE.sub(fill, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())

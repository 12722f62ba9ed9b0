"""Write the tables in docs/do-capsules-help.md, as `capsctl report --against` gives them.

A mark such as `<!-- report: routers/* against dense -->` names result files under docs/results.
"""

import re
from pathlib import Path

from capsctl.experiments import significance
from capsctl.experiments.results import Entry, find_entries, group
from capsctl.figures.tables import Row

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "do-capsules-help.md"
TABLE = re.compile(r"(<!-- report: (\S+) against (\S+) -->\n).*?(<!-- end -->\n)", re.DOTALL)
HEADER = ("", "Test accuracy, %", "Difference", "95% interval", "p (Holm)", "Parameters", "Seconds")


def cells(row: Row, members: list[Entry]) -> tuple[str, ...]:
    found = row.difference
    assert row.mean is not None and found is not None
    compared = ("", "", "")
    if found.difference is not None and found.low is not None and found.high is not None:
        interval = f"{100 * found.low:+.1f} to {100 * found.high:+.1f}"
        compared = f"{100 * found.difference:+.1f}", interval, f"{found.p_value:.2g}"
    return (
        f"`{members[0].name.partition('_')[0]}`",
        f"{100 * row.mean:.1f}" + ("" if row.std is None else f" ± {100 * row.std:.1f}"),
        *compared,
        f"{row.parameters:,}",
        f"{row.seconds:.0f}",
    )


def page() -> str:
    def fill(match: re.Match[str]) -> str:
        files = sorted((DOCS / "results").glob(match[2]))
        groups = significance.against(group(find_entries(files)), match[3])
        rows = [cells(*pair) for pair in sorted(groups, key=lambda pair: -(pair[0].mean or 0))]
        lines = (f"| {' | '.join(row)} |\n" for row in (HEADER, ["---"] * len(HEADER), *rows))
        return match[1] + "".join(lines) + match[4]

    return TABLE.sub(fill, PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())

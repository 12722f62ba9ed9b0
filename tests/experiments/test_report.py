import csv
import json
import shutil
from pathlib import Path

import pytest

from helpers import cli, refused, results


@pytest.fixture
def files(trained):
    """Result files with made-up accuracies, and one unfinished run."""
    Path("r").mkdir()
    for name, seed, iterations, accuracy in (
        ("a", 0, 3, 0.90),
        ("b", 1, 3, 0.94),
        ("c", 0, 1, 0.5),
    ):
        content = results(trained)
        content["accuracy"], content["time"]["training_seconds"] = accuracy, 10 + 10 * seed
        content["config"]["seed"], content["config"]["model"]["routing_iterations"] = (
            seed,
            iterations,
        )
        if iterations == 3:
            content["config"]["published"] = {"accuracy": 0.9975, "source": "A & B_2017"}
        Path(f"r/{name}.json").write_text(json.dumps(content))
    shutil.copytree(trained, "r/unfinished", ignore=shutil.ignore_patterns("results.json"))
    return "r"


def test_rows_group_seeds_and_never_average_in_unfinished_runs(files):
    cli("report", files, "r/a.json", "--out", "t.csv")
    once, thrice = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert list(once)[:4] == ["data", "model", "model.routing_iterations", "mean"]
    assert (once["mean"], once["std"], once["count"], once["published"]) == ("0.5", "", "1", "")
    figures = [
        float(thrice[key]) for key in ("mean", "std", "count", "unfinished", "seconds", "published")
    ]
    assert figures == pytest.approx([0.92, 0.02 * 2**0.5, 2, 1, 15, 0.9975])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("t.md", "| 3 | 92.00 | 2.83 | 2 (+1 unfinished) |"),
        ("t.tex", r"15 s & 99.75 (A \& B\_2017) \\"),
        ("t.html", "<td>92.00</td>"),
    ],
)
def test_each_format_has_the_figures(files, name, expected):
    cli("report", files, "--out", name)
    assert expected in Path(name).read_text()


def test_bad_input_is_named(files):
    Path("x.json").write_text('{"accuracy": 2}')
    assert "x.json cannot be read" in refused("report", "x.json")
    assert "should end in" in refused("report", files, "--out", "t.pdf")
    Path("empty").mkdir()
    assert "holds no runs" in refused("report", "empty")


@pytest.mark.slow
def test_a_slider_changes_its_picture_in_a_browser(trained):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    cli("report", trained, "--out", "r.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("r.html").resolve().as_uri())
        cells = page.locator(".sliders label")
        before = [cells.nth(n).locator("img").screenshot() for n in (2, 3)]
        cells.nth(3).locator("input").press("End")
        after = [cells.nth(n).locator("img").screenshot() for n in (2, 3)]
        assert cells.count() == 16 and cells.nth(3).locator("output").inner_text() == "0.25"
        assert before[0] == after[0] and before[1] != after[1]
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        browser.close()

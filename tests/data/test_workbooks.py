"""Workbooks: which sheet is read, and the cells that hold no real value."""

import re
import tracemalloc
import zipfile
from pathlib import Path

import openpyxl
import pytest

from capsctl.config.data import DataConfig
from capsctl.data.own.reading import read_catalog

from helpers import refused
from own_sets import ITEMS, NAMES, assert_labelled, check, in_split, number, save, table, warned

PATH = "d/list.xlsx"


def workbook(sheets, row=lambda n, name: [name], header=("label",)):
    save(lambda n, name: f"images/{n:03}.png")
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, items in sheets.items():
        sheet = book.create_sheet(title)
        sheet.append(["path", *header])
        for n, name in items:
            sheet.append([f"images/{n:03}.png", *row(n, name)])
    book.save(PATH)
    return book


def store_values(value_of):
    """Give each formula the type and value that a program would have stored for it."""

    def filled(match):
        kind, value = value_of(int(match[2]) - 2)
        return f'<c r="{match[1]}{match[2]}" t="{kind}">{match[3]}<v>{value}</v></c>'

    with zipfile.ZipFile(PATH) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(PATH, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, re.sub(r'<c r="(\D)(\d+)">(<f>.*?</f>).*?</c>', filled, text))


@pytest.mark.parametrize("state", ["hidden", "veryHidden", "visible"])
def test_the_active_sheet_is_read_and_another_list_is_named(state):
    book = workbook({"old": [(n, "wrong") for n, _ in ITEMS], "2024": ITEMS})
    book["old"].sheet_state, book.active = state, 1
    book.save(PATH)
    report = check(PATH)
    assert_labelled(report)
    assert warned(report, "'old'", "data.sheet") and "the sheet 2024" in report["layout"][0]
    assert not check(PATH, "data.sheet=2024")["warnings"]


def test_a_run_of_format_2_keeps_its_hidden_sheet_and_its_class_of_errors():
    book = workbook({"old": [(n, name if n % 8 else "#N/A") for n, name in ITEMS], "new": ITEMS})
    book["old"].sheet_state, book.active = "hidden", 1
    book.save(PATH)
    catalog = read_catalog(Path(PATH), DataConfig(path=PATH), as_released=True)
    assert len(catalog.items) == 120 and "#N/A" in catalog.classes()


@pytest.mark.parametrize(
    "rows",
    [
        [["Scans of March"], ["Ask before sharing"], ["A good one:", "images/000.png"]],
        [["kind", "count"], ["zero", 40], ["one", 41], ["two", 42]],
    ],
)
def test_notes_and_summaries_are_passed_over_though_they_are_active(rows):
    book = workbook({"labels": ITEMS})
    notes = book.create_sheet("Notes", 0)
    for row in rows:
        notes.append(row)
    book.active = 0
    book.save(PATH)
    report = check(PATH)
    assert_labelled(report)
    assert not report["warnings"]


def test_a_sheet_for_each_split_is_read_by_following_the_warning():
    book = workbook({"train": ITEMS[:90], "Test set": ITEMS[90:]})
    book["Test set"].move_range("A1:A31", cols=2)  # its columns are in another order
    book["Test set"].delete_cols(1)
    book.save(PATH)
    (warning,) = check(PATH)["warnings"]
    report = check(PATH, re.search(r"'(data.sheet=.*)'", warning)[1])
    assert_labelled(report)
    assert in_split(report, "test") == set(range(90, 120)) and not report["warnings"]
    assert "Did you mean 'train'" in refused("check-data", PATH, "data.sheet=trian")


def test_a_sheet_for_each_class():
    workbook({name: ITEMS[k::3] for k, name in enumerate(NAMES)}, lambda n, name: [n], ["size"])
    assert_labelled(check(PATH, "data.sheet=[zero,one,two]", "data.columns.label=sheet"))


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "#¡VALOR!"])
def test_error_cells_are_no_class_in_a_workbook_or_in_the_csv_saved_from_it(error):
    workbook({"labels": ITEMS}, lambda n, name: [name if n % 8 else error])
    as_csv = table("path,label", lambda n, name: f"images/{n:03}.png,{name if n % 8 else error}")
    for report in (check(PATH), check(as_csv)):
        assert_labelled(report, count=105)
        assert warned(report, "15 cells", error, "lines 2, 10, 18", "left out")


def test_labels_that_only_begin_like_errors_stay():
    names = ["#1", "#blue", "N/A"]
    path = table("path,label", lambda n, name: f"images/{n:03}.png,{names[n % 3]}")
    assert_labelled(check(path), names)


def test_an_error_is_no_group_and_in_an_unused_column_it_is_no_matter():
    def row(n, name):
        return [name, f"P{n // 2}" if n >= 10 else "#N/A", "#DIV/0!", "see me"]

    workbook({"labels": ITEMS}, row, ["label", "patient", "ratio"])
    report = check(PATH)
    assert_labelled(report)
    assert sum(file["group"] is None for file in report["files"]) == 10
    assert warned(report, "10 cells", "'patient'", "#N/A") and not warned(report, "ratio")


@pytest.mark.parametrize("settings", [[], ["data.multi_label=true"]])
def test_a_formula_is_read_by_its_stored_value_and_refused_without_one(settings):
    workbook({"labels": ITEMS}, lambda n, name: [f'=LOWER("{name}")'])
    message = refused("check-data", PATH, *settings)
    assert "formulas whose values were never stored" in message and "'label'" in message
    store_values(lambda n: ("n", 0))  # as XlsxWriter does
    assert "formulas whose values were never stored" in refused("check-data", PATH, *settings)
    workbook({"labels": ITEMS}, lambda n, name: [f'=LOWER("{name}")'])
    store_values(lambda n: ("str", NAMES[n % 3]))
    assert_labelled(check(PATH, *settings))


def test_a_formula_that_came_to_nothing_is_a_blank_cell():
    workbook({"labels": ITEMS}, lambda n, name: [name if n else '=""'])
    store_values(lambda n: ("str", ""))
    files = check(PATH, "data.multi_label=true")["files"]
    assert [number(file) for file in files if not file["labels"]] == [0]


def test_a_formatted_cell_far_away_costs_nothing():
    book = workbook({"labels": ITEMS})
    book.active["C1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(PATH)
    assert_labelled(check(PATH))
    tracemalloc.start()
    try:
        check(PATH)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"path"\t"label"', lambda n, name: f'"{n + 1}"\t"images/{n:03}.png"\t"{name}"'),
        (
            "120\nzero one two",
            lambda n, name: f"{n:03}.png " + " ".join("01"[name == c] for c in NAMES),
        ),
    ],
)
def test_a_header_may_leave_the_first_column_unnamed(header, row):
    assert_labelled(check(table(header, row)))


@pytest.mark.parametrize("mark", ",;\t")
def test_spaces_in_a_header_are_no_separator(mark):
    path = table(f"image ID{mark}class label", lambda n, name: f"{n}{mark}{name}")
    assert_labelled(check(path))

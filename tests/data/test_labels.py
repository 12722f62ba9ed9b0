"""Labels that are no names: uncertain, blank, withheld, or -1 for no. Also labels from Python."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import capsctl
from capsctl.config import config_to_yaml, load_config
from capsctl.config.data import DataConfig
from capsctl.config.sweep import plan_sweep
from capsctl.data.in_memory import as_arrays
from capsctl.data.loading import load_dataset
from capsctl.data.own.npz import array_catalog

from helpers import SMALL_SCAE, cli, refused, results, train
from own_sets import (
    NAMES,
    PIXELS,
    QUICK,
    advice,
    assert_labelled,
    check,
    save,
    table,
    warned,
)

CLASSES = np.arange(120) % 3
# 1 is present, 0 absent, -1 uncertain, and NaN not mentioned.
FINDINGS = np.array(
    [
        [1 if n % 3 == k else [0, np.nan, -1, np.nan][(n // 3 + k) % 4] for k in range(3)]
        for n in range(120)
    ]
)


def findings(columns=3):
    def row(n, name):
        cells = ["" if np.isnan(value) else str(value) for value in FINDINGS[n, :columns]]
        return ",".join([f"images/{n:03}.png", *cells])

    return table(",".join(["Path", *NAMES[:columns]]), row)


def multi_hot(path, **keys):
    """Each image's row of targets, in the data's order."""
    rows = {}
    for split in load_dataset(DataConfig(path=path, multi_label=True, **keys), 0).splits.values():
        targets = split.take(torch.arange(len(split)), split.keys)[1]
        rows |= dict(zip(split.rows.tolist(), targets.tolist(), strict=True))
    return [rows[row] for row in sorted(rows)]


@pytest.mark.parametrize(("meaning", "value"), [("negative", 0), ("positive", 1), ("ignore", -1)])
def test_uncertain_findings_are_what_the_key_says(meaning, value):
    np.savez("d.npz", images=PIXELS[:120], labels=np.nan_to_num(FINDINGS))
    expected = np.where(FINDINGS == -1, value, np.nan_to_num(FINDINGS))
    assert "data.uncertain" in refused("check-data", findings(), "data.multi_label=true")
    assert warned(check("d.npz", "data.multi_label=true"), "data.uncertain")
    for path in ("d/list.csv", "d.npz"):
        assert multi_hot(path, uncertain=meaning) == expected.tolist()
    assert multi_hot(findings(1), uncertain=meaning) == expected[:, :1].tolist()


def test_a_slip_among_flags_is_named_by_its_line():
    path = table(
        "path,a,b", lambda n, name: f"images/{n:03}.png,{n % 2 if n else 'n/a'},{n % 3 - 1}e0"
    )
    assert "line 2 has 'n/a' under 'a'" in refused("check-data", path, "data.multi_label=true")


def test_one_finding_with_blanks_is_one_label_or_two_classes():
    path = findings(1)
    for settings in ([], ["data.multi_label=true"]):
        assert "data.uncertain" in refused("check-data", path, *settings)
    settings = ["data.multi_label=true", "data.uncertain=ignore"]
    assert check(path, *settings)["classes"] == ["zero"]
    assert results(train(Path("run"), *QUICK, f"data.path={path}", *settings))["classes"] == [
        "zero"
    ]
    report = check(path, "data.uncertain=ignore")
    assert {name: sum(c.values()) for name, c in report["class_counts"].items()} == {
        "0": 60,
        "1": 40,
    }


def test_minus_one_is_no_under_a_header_that_does_not_name_the_files():
    def row(n, name):
        return f"{n:03}.png " + " ".join(" 1" if name == other else "-1" for other in NAMES)

    path = Path(table("120\nzero one two", row)).rename("d/attributes.txt")
    shutil.copy("d/images/000.png", "d/images/120.png")  # so the first line could be an id
    assert_labelled(check(path, "data.multi_label=true"))
    np.savez("d.npz", images=PIXELS[:120], labels=np.eye(3, dtype=int)[CLASSES] * 2 - 1)
    assert multi_hot("d.npz") == np.eye(3)[CLASSES].tolist()


@pytest.mark.parametrize("mark", ["-1", "?", "nan", ""])
@pytest.mark.parametrize("where", ["test", "anywhere"])
def test_missing_and_withheld_labels_are_named_with_the_map_that_leaves_them_out(mark, where):
    def row(n, name):
        is_missing = n >= 90 if where == "test" else n % 4 == 0
        return f"images/{n:03}.png,{mark if is_missing else name},{'train' if n < 90 else 'test'}"

    path = table("path,label,split", row)
    is_refused = (where == "test") == bool(mark)
    report = {"warnings": [refused("check-data", path)]} if is_refused else check(path)
    assert "spelling" not in str(report)
    settled = check(path, advice(report, "data.label_map")[0])
    assert_labelled(settled, count=90)
    assert not settled["warnings"]


def test_a_stray_word_among_numbered_classes_is_named():
    path = table("path,label", lambda n, name: f"images/{n:03}.png,{n % 3 if n else 'about 1'}")
    assert warned(check(path), "{'about 1': null}")


def test_defects_only_in_the_test_split_are_cut_anew_on_request():
    save(lambda n, name: f"{'train' if name == 'zero' and n < 90 else 'test'}/{name}/{n}.png")
    message = refused("check-data", "d")
    assert "Only one class trains" in message and "data.resplit=true" in message
    assert_labelled(report := check("d", "data.resplit=true"))
    assert all(counts["train"] and counts["test"] for counts in report["class_counts"].values())


def test_a_misspelt_class_is_merged_by_the_printed_map():
    save(
        lambda n, name: (
            f"train/{name}/{n}.png" if n < 90 else f"test/{name.replace('zero', 'zeros')}/{n}.png"
        )
    )
    assert_labelled(
        check("d", *advice({"warnings": [refused("check-data", "d")]}, "data.label_map"))
    )


def test_a_label_map_renames_merges_and_drops_and_a_run_keeps_it():
    save(lambda n, name: f"{['v1.0', 'v1.5', 'St. Anne', 'no'][n % 4]}/{n}.png")
    label_map = {"v1.0": "v1", "v1.5": "v1", "no": None}
    run = capsctl.train(
        "custom",
        [
            *QUICK[1:],
            f"data.label_map={yaml.safe_dump(label_map, default_flow_style=True).strip()}",
        ],
        data="d",
        run_dir="run",
    )
    assert run.results["classes"] == ["St. Anne", "v1"] and run.config.data.label_map == label_map
    assert cli("eval", "run", "--json").json["total"] == run.results["total"]
    assert "Did you mean 'v1.0'" in refused("check-data", "d", "data.label_map={v1.00x: a}")
    assert "space after each colon" in refused("check-data", "d", "data.label_map={no:yes}")


def test_a_label_map_is_one_value_and_a_new_path_clears_no_other_key():
    keys = "{path: a, multi_label: true, label_separator: ;, label_map: {a.b: c, '': d}}"
    Path("c.yaml").write_text(f"extends: custom\ndata: {keys}")
    config = load_config("c.yaml", ["data.path=b"])
    assert (config.data.label_separator, config.data.label_map) == (";", {"a.b": "c", "": "d"})
    Path("again.yaml").write_text(config_to_yaml(config))
    assert load_config("again.yaml") == config
    assert load_config("c.yaml", ["data.label_map={x: null}"]).data.label_map == {"x": None}
    swept = plan_sweep("c.yaml", ["data.label_map={x: y, z: y}", "data.pattern=(?P<group>a{1,2})"])
    assert [run.data.label_map for run in swept.values()] == [{"x": "y", "z": "y"}]


def labels_of(data):
    config = DataConfig(multi_label=True)
    return [item.labels for item in array_catalog(as_arrays(data), Path(), config=config).items]


def test_lists_of_labels_of_any_length_from_python():
    images = PIXELS[:4]
    assert labels_of((images, [[0], [0, 2], [], [1]])) == [("0",), ("0", "2"), (), ("1",)]
    assert labels_of((images, [["a"], ("a", "b"), [], {"b"}])) == [("a",), ("a", "b"), (), ("b",)]


def test_bfloat16_from_python():
    arrays = as_arrays((torch.full((2, 4, 4), 0.5).bfloat16(), torch.tensor([0, 1]).bfloat16()))
    assert (arrays["images"] == 0.5).all() and arrays["labels"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", None, "b", None], "rows 1, 3"),
        (["a", "b", float("nan"), "a"], "rows 2"),
        ([0, 1, np.nan, 1], r"no label: images\[2\]"),
        (None, "no 'labels'"),
        (7, "an entry for each image"),
    ],
)
def test_missing_labels_from_python_never_become_a_class(labels, message):
    with pytest.raises(capsctl.UserError, match=message):
        capsctl.train("custom", data=(PIXELS[:4], labels))


def test_unlabelled_arrays_are_clustered():
    settings = [*SMALL_SCAE, "data.clusters=3", "train.max_steps=1", "train.batch_size=8"]
    run = capsctl.train("scae/mnist-fast", settings, data=PIXELS[:40], run_dir="run")
    assert run.results["total"] == 6


def test_a_name_in_a_list_may_hold_a_comma():
    cells = ["['tench, Tinca tinca', 'pike']", "['pike' 'eel']", "[eel, pike]"]
    path = table("path;tags", lambda n, name: f"images/{n:03}.png;{cells[n % 3]}")
    assert check(path, "data.multi_label=true")["classes"] == ["eel", "pike", "tench, Tinca tinca"]

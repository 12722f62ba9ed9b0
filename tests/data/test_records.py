"""JSON Lines, and Parquet with the images inside, as Hugging Face stores them."""

import io
import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from capsctl.config.data import DataConfig
from capsctl.data.loading import load_dataset

from helpers import cli, refused, train
from own_sets import ITEMS, NAMES, PIXELS, QUICK, assert_labelled, check, in_split, save, warned

CLASSES = {"_type": "ClassLabel", "names": NAMES}


def json_lines(record):
    save(lambda n, name: f"images/{n:03}.png")
    lines = [json.dumps({"file_name": f"images/{n:03}.png"} | record(n, name)) for n, name in ITEMS]
    Path("d/metadata.jsonl").write_text("\r\n".join(lines) + "\r\n\r\n")
    return "d/metadata.jsonl"


def png(n):
    Image.fromarray(PIXELS[n]).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def parquet(path, numbers, label=lambda n: n % 3, feature=CLASSES, name=lambda n: f"{n}.png"):
    rows = [{"image": {"bytes": png(n), "path": name(n)}, "label": label(n)} for n in numbers]
    description = {"info": {"features": {"image": {"_type": "Image"}, "label": feature}}}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps(description)}), path
    )
    return path


def test_json_lines_with_keys_that_some_lines_lack():
    path = json_lines(lambda n, name: {"label": name} | ({"split": "test"} if n >= 90 else {}))
    report = check(path)
    assert_labelled(report)
    assert in_split(report, "test") == set(range(90, 120))


def test_json_lines_with_lists_of_labels():
    path = json_lines(lambda n, name: {"labels": [name, "odd one"] if n % 2 else [name]})
    assert check(path, "data.multi_label=true")["classes"] == ["odd one", "one", "two", "zero"]


def test_a_broken_json_line_is_named():
    path = Path(json_lines(lambda n, name: {"label": name}))
    path.write_text(path.read_text().replace('"images/007.png"', "images/007.png"))
    assert "line 8 is not one whole JSON object" in refused("check-data", path)


def test_parquet_gives_its_images_and_its_classes_by_name():
    path = parquet("set.parquet", range(120), name=lambda n: None)
    dataset = load_dataset(DataConfig(path=path), 0)
    test = dataset.splits["test"]
    assert list(dataset.spec.classes) == NAMES
    assert (test.images[:, 0].numpy() == PIXELS).all() and (test.targets == test.rows % 3).all()


def test_a_folder_of_shards_gives_the_splits_and_every_command_takes_it():
    first = parquet("set/data/train-00000-of-00002.parquet", range(45))
    parquet("set/data/train-00001-of-00002.parquet", range(45, 90))
    shard = parquet("set/data/test-00000-of-00001.parquet", range(90, 120))
    Image.fromarray(PIXELS[0]).save("set/figure.png")
    assert warned(check(first), "test-00000", "their folder")
    report = check("set")
    tested = {file["path"] for file in report["files"] if file["split"] == "test"}
    assert tested == {f"{Path('set').resolve()}:{n}.png" for n in range(90, 120)}
    assert len(report["files"]) == 120 and not report["warnings"]
    run = train(Path("run"), *QUICK, "data.path=set")
    assert cli("eval", run, "--data", shard, "--json").json["total"] == 30
    assert len(cli("predict", run, shard, "--json").json) == 30

    parquet("set/small/train-00000-of-00001.parquet", range(9))
    assert "several folders: data, small" in refused("check-data", "set")


def test_a_changed_shard_is_not_read_from_the_cache():
    for numbers in (range(60), range(60, 120)):
        parquet("set/train.parquet", numbers, name=lambda n: None)
        images = load_dataset(DataConfig(path="set"), 0).splits["test"].images
        assert (images[:, 0].numpy() == PIXELS[numbers]).all()


def test_withheld_test_labels_are_no_class():
    parquet("set/train.parquet", range(90))
    parquet("set/test.parquet", range(90, 120), lambda n: -1)
    report = check("set")
    assert report["classes"] == NAMES and len(report["files"]) == 90 and warned(report, "30")


def test_parquet_with_lists_of_classes_or_with_paths():
    feature = {"_type": "Sequence", "feature": CLASSES}
    path = parquet("set.parquet", range(120), lambda n: list(range(n % 4)), feature)
    report = check(path, "data.multi_label=true")
    assert {tuple(file["labels"]) for file in report["files"]} == {
        tuple(NAMES[:count]) for count in range(4)
    }
    save(lambda n, name: f"images/{n:03}.png")
    rows = [{"path": f"images/{n:03}.png", "label": name} for n, name in ITEMS]
    pq.write_table(pa.Table.from_pylist(rows), "d/list.parquet")
    assert_labelled(check("d/list.parquet"))


def test_a_damaged_file_and_a_missing_extra_are_named(monkeypatch):
    Path("set.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "cannot be read as Parquet" in refused("check-data", "set.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "pip install '.[parquet]'" in refused("check-data", "set.parquet")

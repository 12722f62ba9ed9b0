import contextlib
import io
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from capsctl import limits
from capsctl.config.data import DataConfig
from capsctl.data.images import ImageFormat
from capsctl.data.loading import load_dataset
from capsctl.data.own.catalog import Item
from capsctl.data.own.table import read_table
from capsctl.errors import UserError
from capsctl.files import read_text

from helpers import digits, write_images


def load(path, seed=0, **settings):
    return load_dataset(DataConfig(path=str(Path(path).absolute()), **settings), seed)


def sizes(dataset):
    return {name: len(split) for name, split in dataset.splits.items()}


def test_class_folders_get_seeded_stratified_splits_and_are_left_untouched(digit_folder):
    for stray in (
        ".DS_Store",
        "0/._x.png",
        "1/Thumbs.db",
        ".ipynb_checkpoints/a.png",
        "2/.ipynb_checkpoints/b.png",
        "__MACOSX/3/c.png",
    ):
        (digit_folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (digit_folder / stray).write_text("junk")
    before = sorted(digit_folder.rglob("*"))
    first, again, other = (
        load(digit_folder, seed, val_fraction=0.25, test_fraction=0.2) for seed in (0, 0, 1)
    )
    assert (first.spec.classes, first.spec.channels, first.spec.size) == (
        tuple("0123456789"),
        1,
        (28, 28),
    )
    assert sizes(first) == {"train": 60, "val": 20, "test": 20}
    assert first.splits["test"].targets.bincount().tolist() == [2] * 10
    assert first.assignments == again.assignments != other.assignments
    assert sorted(digit_folder.rglob("*")) == before


@pytest.mark.parametrize(
    "names", [("train", "val", "test"), ("Train", "VALID", "Test"), ("TRAIN", "validation", "test")]
)
def test_given_splits_are_kept(tmp_path, names):
    images, labels = digits("train", 60)
    for name, part in zip(names, (slice(30), slice(30, 40), slice(40, 60)), strict=True):
        write_images(tmp_path / "d" / name, images[part], labels[part])
    assert sizes(load("d", val_fraction=0.5)) == {"train": 30, "val": 10, "test": 20}


def test_a_class_may_be_called_train(tmp_path):
    write_images(tmp_path / "d", digits("train", 20)[0], ["train", "car"] * 10)
    assert load("d").spec.classes == ("car", "train")


def test_a_class_that_training_lacks_is_refused(tmp_path):
    write_images(tmp_path / "d/train", digits("train", 4)[0], ["cat", "dog"] * 2)
    write_images(tmp_path / "d/test", digits("test", 2)[0], ["cat", "dgo"])
    with pytest.raises(UserError, match="no training image of the classes dgo"):
        load("d")


def test_mixed_sizes_and_one_colour_image(digit_folder):
    Image.new("RGB", (50, 90), "red").save(digit_folder / "3/big one.JPG")
    spec = load(digit_folder).spec
    assert (spec.channels, spec.size) == (3, (28, 28))


def test_unreadable_images_are_listed_or_skipped(digit_folder, warnings):
    (digit_folder / "1/empty.png").touch()
    (digit_folder / "2/cut.png").write_bytes(next(digit_folder.glob("2/*")).read_bytes()[:100])
    with pytest.raises(UserError, match=r"(?s)skip_unreadable.*empty.png.*cut.png"):
        load(digit_folder)
    assert sum(sizes(load(digit_folder, skip_unreadable=True)).values()) == 100
    assert "cut.png" in warnings.text


def test_the_cache_is_reused_until_a_file_changes(digit_folder, monkeypatch):
    load(digit_folder)
    with monkeypatch.context() as patch:
        patch.setattr(ImageFormat, "pixels", None)
        assert load(digit_folder).splits["train"].images[0].min() == 0
    Image.new("L", (28, 28), 77).save(digit_folder / "0/0000.png")
    assert (load(digit_folder).splits["train"].images[0] == 77).all()


def test_identical_images_across_splits_are_reported(tmp_path, warnings):
    write_images(tmp_path / "d/train", *digits("train", 20))
    write_images(tmp_path / "d/test", *digits("test", 10))
    shutil.copy("d/train/3/0003.png", "d/test/3/copy.png")
    load("d")
    assert "test/3/copy.png = train/3/0003.png" in warnings.text


def test_groups_stay_on_one_side_and_folds_cover_the_rest(digit_folder):
    names = sorted(path.relative_to(digit_folder) for path in digit_folder.glob("*/*"))
    patient = {str(name): int(name.stem) // 10 for name in names}
    rows = [f"{name},{name.parent},p{patient[str(name)]}" for name in names]
    (digit_folder / "t.csv").write_text("\n".join(["path,label,patient", *rows]))
    folds = [load(digit_folder / "t.csv", folds=3, fold=fold).assignments for fold in range(3)]
    for assignments in folds:
        assert len({(patient[name], split) for name, split in assignments.items()}) == 10
    histories = Counter(tuple(sorted(fold[name] for fold in folds)) for name in patient)
    assert set(histories) == {("test",) * 3, ("train", "train", "val")}


CLEAN = "path,label,split\nscans/é 1.png,01,train\nb.png,NA,val\nc.png,no,test\n"
ITEMS = [
    Item("scans/é 1.png", ("01",), "train"),
    Item("b.png", ("NA",), "val"),
    Item("c.png", ("no",), "test"),
]


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(
            CLEAN.replace(*change).encode()
            for change in [
                ("\n", "\r\n"),
                ("\n", "\r"),
                (",", ";"),
                (",", "\t"),
                (",", " , "),
                ("\n", "\n\n,,\n"),
                ("/", "\\"),
                ("\n", ",,\n"),
                ("path,label,split", "File Path,LABEL,Split"),
                (",val", ",Validation"),
            ]
        ),
        f"Scans, spring batch\n\n{CLEAN}".encode(),
        f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
    ],
)
def test_a_table_as_people_save_it(content):
    Path("t.csv").write_bytes(content)
    items = read_table(Path("t.csv"), DataConfig()).items
    assert [item._replace(columns=(), cells=()) for item in items] == ITEMS
    assert [item.cells[0] for item in items] == ["01", "NA", "no"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2", "header row"),
        ("path,label\n", "no rows"),
        ("path,label\na.png,x\nb.png,", "line 3 has no label"),
        ("path,label\na.png,cat, big", "line 2 has 3 cells"),
        ("path,label,split\na.png,x,dev", "split 'dev'"),
        ("path,label\na.png,x\na.png,y", "contradicts"),
        ('path,label\na.png,"x\nb.png,y\n', "stray quote"),
    ],
)
def test_a_bad_table_is_named(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_table(Path("t.csv"), DataConfig())


@pytest.mark.parametrize("labels", ["猫犬", "αβ", "€✓"])
def test_short_utf_8_labels_are_never_taken_for_another_encoding(labels):
    rows = [f"{number}.png,{labels[number % 2]}" for number in range(40)]
    Path("t.csv").write_bytes("\n".join(["path,label", *rows]).encode())
    assert {item.labels[0] for item in read_table(Path("t.csv"), DataConfig()).items} == set(labels)


@given(
    st.text(max_size=6),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.integers(1, 200),
)
def test_text_is_utf_8_whenever_it_can_be(word, encoding, lines):
    data = (f"{word},a.png\n".replace("\0", "") * lines).encode(encoding, "replace")
    Path("t.csv").write_bytes(data)
    try:
        expected = data.decode("utf-16" if encoding == "utf-16" else "utf-8-sig")
    except UnicodeError:
        expected = data.decode("cp1252")
    assert read_text(Path("t.csv"), 10**6) == expected


CELLS = st.sampled_from(
    ["path", "label", "split", "a.png", "test", ",", ";", "\n", "\r", '"', "\0"]
)


@given(
    st.binary(max_size=50)
    | st.lists(CELLS | st.text(max_size=2), max_size=14).map(
        lambda c: ("path,label\n" + "".join(c)).encode()
    )
)
def test_any_table_gives_items_or_our_error(content):
    Path("t.csv").write_bytes(content)
    with contextlib.suppress(UserError):
        assert all(item.labels for item in read_table(Path("t.csv"), DataConfig()).items)


@pytest.mark.parametrize(
    "layout",
    [
        lambda x, y: {"images": x, "labels": y},
        lambda x, y: {"X": x[:, None] / 255, "y": np.eye(10)[y]},
        lambda x, y: {"images": x.astype(np.uint16)[..., None] * 257, "labels": y.astype(str)},
        lambda x, y: {
            "x_train": x[:40].astype(float),
            "y_train": y[:40],
            "x_test": x[40:].astype(float),
            "y_test": y[40:],
        },
        lambda x, y: {
            f"{s}_{k}": a[20 * n : 20 * n + 20]
            for n, s in enumerate(["train", "val", "test"])
            for k, a in (("images", x), ("labels", y[:, None]))
        },
    ],
)
def test_npz_layouts(layout):
    images, labels = digits("train", 60)
    np.savez("d.npz", **layout(images, labels))
    dataset = load("d.npz")
    assert sum(sizes(dataset).values()) == 60
    for split in dataset.splits.values():
        np.testing.assert_array_equal(split.images[split.rows, 0], images[split.rows])
        np.testing.assert_array_equal(split.targets, labels[split.rows])


def test_npz_refusals(monkeypatch):
    images, labels = digits("train", 20)
    for content, message in [
        ({"images": images, "labels": labels.astype(object)}, "pickled"),
        ({"images": images, "labels": labels[:5]}, "5 entries for 20 images"),
        ({"images": images, "labels": np.ones((20, 3))}, "several labels"),
        ({"pictures": images}, "has the arrays pictures"),
    ]:
        np.savez("d.npz", **content)
        with pytest.raises(UserError, match=message):
            load("d.npz")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile("d.npz", "w") as archive:
        archive.writestr("images.npy", header.getvalue())
    with pytest.raises(UserError, match="shorter than its header"):
        load("d.npz")
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        load("d.npz")

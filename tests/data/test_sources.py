import contextlib
import gzip
import os
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsctl.config.data import DataConfig
from capsctl.data.batches import plain_batch
from capsctl.data.loading import load_dataset
from capsctl.data.sources import mnist, smallnorb
from capsctl.errors import UserError

import formats
from helpers import cli, digits, refused, results, spec_of, train


def load(name, root, seed=0, **settings):
    return load_dataset(
        DataConfig(name=name, root=str(root), download=False, **settings), seed
    ).splits


def everything(split):
    size = split.take(torch.arange(1), split.keys[:1])[0].shape[-2:]
    return plain_batch(split, torch.arange(len(split)), spec_of(size))


def assert_holds(split, images, labels):
    np.testing.assert_array_equal(split.images, images)
    np.testing.assert_array_equal(split.targets, labels)


@pytest.mark.parametrize("folder", ["MNIST/raw", "."])
@pytest.mark.parametrize("zipped", [False, True])
def test_idx_files_are_found_in_either_layout_and_nothing_is_written(tmp_path, folder, zipped):
    formats.write_idx(tmp_path / folder, zipped)
    before = sorted(tmp_path.rglob("*"))
    images, labels = digits("test", formats.COUNT)
    assert_holds(load("mnist", tmp_path)["test"], images[:, None], labels)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_full_mnist_trains_from_the_environments_root(full_data, monkeypatch, tmp_path):
    monkeypatch.setenv("CAPSCTL_DATA", str(full_data("CAPSCTL_DATA", "MNIST/raw/train-images*")))
    narrow = ["model.filters=16", "model.primary_types=2", "train.lr=0.01", "train.batch_size=32"]
    found = results(
        train(
            tmp_path / "run",
            "capsnet/mnist",
            *narrow,
            "loss.reconstruction_weight=0",
            "train.max_steps=150",
        )
    )
    assert (found["train_images"], found["total"]) == (60_000, 10_000)
    assert found["per_class"][1]["total"] == 1135 and found["accuracy"] > 0.85


def test_full_fashion_mnist_loads_and_never_passes_for_mnist(full_data):
    root = full_data("CAPSCTL_FASHION_MNIST", "train-images*")
    splits = load("fashion-mnist", root)
    assert (
        splits["train"].targets.bincount().tolist() == [6000] * 10 and len(splits["test"]) == 10_000
    )
    assert "really FashionMNIST" in refused("train", "capsnet/mnist", f"data.root={root}")


@pytest.mark.parametrize("archive", [False, True])
def test_cifar10(tmp_path, monkeypatch, archive):
    (root := tmp_path / "data").mkdir()
    formats.write_cifar(root, monkeypatch, archive)
    before = sorted(tmp_path.rglob("*"))
    images, labels = formats.colour_digits("train")
    assert_holds(load("cifar10", root)["train"], images.transpose(0, 3, 1, 2), labels)
    assert sorted(tmp_path.rglob("*")) == before  # the archive's "../../escaped" above all


def test_a_cifar10_batch_with_a_wrong_checksum_is_never_unpickled(tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    formats.write_cifar(tmp_path, monkeypatch)
    (tmp_path / "cifar-10-batches-py/data_batch_2").write_bytes(pickle.dumps(Trap()))
    assert "data_batch_2" in refused("train", "mcnet/cifar10", f"data.root={tmp_path}")
    assert not (tmp_path / "sprung").exists()


def test_cifar100_has_its_fine_labels(tmp_path, monkeypatch):
    formats.write_cifar100(tmp_path, monkeypatch)
    images, labels = formats.colour_digits("test")
    assert_holds(load("cifar100", tmp_path)["test"], images.transpose(0, 3, 1, 2), 11 * labels)
    classes = cli("summary", "demo", "data.name=cifar100", "--json").json["classes"]
    assert len(set(classes)) == 100 and (classes[0], classes[55], classes[99]) == (
        "apple",
        "otter",
        "worm",
    )


@pytest.mark.parametrize("archive", [False, True])
@pytest.mark.parametrize(("part", "first"), [("balanced", 37), ("letters", 16)])
def test_emnist_is_upright_and_named_as_torchvision_names_it(tmp_path, part, first, archive):
    from torchvision.datasets import EMNIST

    formats.write_emnist(tmp_path / "EMNIST/raw", part, archive)
    images, labels = digits("test", formats.COUNT)
    assert_holds(load(f"emnist-{part}", tmp_path)["test"], images[:, None], labels + first)
    classes = cli("summary", "demo", f"data.name=emnist-{part}", "--json").json["classes"]
    assert classes == [name for name in EMNIST.classes_split_dict[part] if name != "N/A"]


def test_kmnist_loads_and_mnist_never_passes_for_it(tmp_path, full_data):
    formats.write_idx(tmp_path / "KMNIST/raw")
    images, labels = digits("test", formats.COUNT)
    assert_holds(load("kmnist", tmp_path)["test"], images[:, None], labels)
    with pytest.raises(UserError, match="really MNIST"):
        load("kmnist", full_data("CAPSCTL_DATA", "MNIST/raw/train-images*") / "MNIST/raw")


def test_an_unknown_name_points_to_data_path():
    assert "data.path" in refused("train", "demo", "data.name=my-scans")


def test_svhn_is_read_as_torchvision_reads_it(format_root, monkeypatch):
    from torchvision.datasets import SVHN

    monkeypatch.setattr(SVHN, "_check_integrity", lambda self: True)
    theirs = SVHN(format_root, "test")
    assert_holds(load("svhn", format_root)["test"], theirs.data, theirs.labels)
    assert theirs.labels[0] == 0


@pytest.mark.parametrize("layout", ["test.mat", "test.mat.zip", "test_batches.zip"])
def test_affnist(tmp_path, layout):
    formats.write_idx(tmp_path)
    formats.write_affnist(tmp_path, layout)
    images, labels = formats.affnist_digits()
    assert_holds(load("affnist", tmp_path)["test"], images[:, None], labels)


def test_the_stand_in_never_silently_replaces_affnist(tmp_path):
    formats.write_idx(tmp_path / "data")
    message = refused("train", "capsnet/affnist", f"data.root={tmp_path / 'data'}")
    assert "test.mat.zip" in message and "data.name=affnist-generated" in message


def test_affnist_trains_on_translations_and_its_stand_in_keeps_the_ink_inside(format_root):
    splits = load("affnist-generated", format_root, generated_test_size=600)
    for name in ("train", "familiar"):
        placed = everything(splits[name]).images
        torch.testing.assert_close(placed.sum((1, 2, 3)), splits[name].images.sum((1, 2, 3)) / 255)
        assert placed.shape[2:] == (40, 40) and placed[..., :8].any() and placed[..., -8:].any()
    warped = everything(splits["test"]).images
    border = torch.cat([warped[..., 0], warped[..., -1], warped[..., 0, :], warped[..., -1, :]])
    area = warped.sum((1, 2, 3)) * 255 / splits["test"].images[splits["test"].rows].sum((1, 2, 3))
    assert border.max() < 0.25 and 0.6 < area.min() < 0.75 and 1.3 < area.max() < 1.5


def test_multimnist_overlaps_two_different_classes_and_its_test_set_is_fixed(format_root):
    first, second = (
        everything(load("multimnist", format_root, seed, generated_test_size=2000)["test"])
        for seed in (0, 1)
    )
    assert torch.equal(first.images, second.images) and first.images.shape == (2000, 1, 36, 36)
    assert (
        len(first.targets.unique(dim=0)) == 90
        and (first.targets[:, 0] != first.targets[:, 1]).all()
    )
    assert torch.equal(first.images, first.parts.sum(1).clamp(max=1))
    images, labels = digits("test", formats.COUNT)
    known = {(int(image.sum()), label) for image, label in zip(images, labels, strict=True)}
    inks = (first.parts * 255).round().long().sum((2, 3, 4)).flatten().tolist()
    assert set(zip(inks, first.targets.flatten().tolist(), strict=True)) <= known


def test_multimnist_never_pairs_a_training_digit_with_a_held_out_one(format_root):
    splits = load("multimnist", format_root, val_fraction=0.5)
    train_pool, val_pool = (
        {bytes(i.numpy()) for i in splits[name].scene.pool} for name in ("train", "val")
    )
    assert len(train_pool) == len(val_pool) == 30 and not train_pool & val_pool


def test_smallnorb(format_root):
    assert_holds(load("smallnorb", format_root)["train"], *formats.norb_arrays("train")[:2])
    assert load("smallnorb", format_root, image_size=48)["test"].images.shape == (162, 2, 48, 48)


def test_smallnorb_can_be_resized_as_by_its_authors(format_root):
    full = load("smallnorb", format_root)["test"].images
    half, two_thirds = (
        load("smallnorb", format_root, image_size=side, antialias=False)["test"].images
        for side in (48, 64)
    )
    assert torch.equal(half, full[..., ::2, ::2])
    between = (full[..., ::3, 1::3].float() + full[..., ::3, 2::3]) / 2
    assert (two_thirds[..., ::2, 1::2] - between).abs().max() <= 0.5


@pytest.mark.parametrize(
    ("viewpoints", "pixel", "seen", "new"),
    [
        ("novel-elevation", 0, {0, 1, 2}, set(range(3, 9))),
        ("novel-azimuth", 1, {30, 32, 34, 0, 2, 4}, set(range(6, 30, 2))),
    ],
)
def test_smallnorbs_novel_viewpoints(format_root, viewpoints, pixel, seen, new):
    splits = load("smallnorb", format_root, viewpoints=viewpoints)
    views = {name: set(split.images[:, 0, 0, pixel].tolist()) for name, split in splits.items()}
    assert views == {"train": seen, "familiar": seen, "test": new}


FILES = {  # a file, and another of the same data set to put in its place
    "capsnet/mnist": ("MNIST/raw/train-images*", "MNIST/raw/train-labels*"),
    "capsnet/fashion-mnist": ("FashionMNIST/raw/t10k-labels*", "FashionMNIST/raw/t10k-images*"),
    "capsnet/cifar10": ("cifar*/test_batch", "cifar*/data_batch_1"),
    "capsnet/svhn": ("test_32x32.mat", "affNIST/*"),
    "capsnet/affnist": ("affNIST/*", "test_32x32.mat"),
    "capsnet/smallnorb": ("smallNORB/*testing-cat*", "smallNORB/*testing-info*"),
}


@pytest.mark.parametrize("preset", FILES)
@pytest.mark.parametrize("fault", ["missing", "truncated", "mislabelled"])
def test_a_bad_file_gives_one_line_that_names_it(format_root, tmp_path, preset, fault):
    root = shutil.copytree(format_root, tmp_path / "data")
    victim, other = (next(root.glob(pattern)) for pattern in FILES[preset])
    if fault == "missing":
        victim.unlink()
    else:
        content = victim.read_bytes()
        victim.write_bytes(
            other.read_bytes() if fault == "mislabelled" else content[: len(content) // 2]
        )
    message = refused(
        "train", preset, f"data.root={root}", "data.download=false", "--run-dir", "run"
    )
    assert victim.name in message and message.count("\n") == 1
    assert not Path("run").exists()


def test_a_label_that_is_no_class_is_refused(tmp_path):
    formats.write_idx(tmp_path, zipped=False)
    (tmp_path / mnist.FILES[1]).write_bytes(formats.idx_bytes(np.full(formats.COUNT, 10, np.uint8)))
    with pytest.raises(UserError, match="train-labels.* has the label 10"):
        load("mnist", tmp_path)


@pytest.mark.parametrize(
    ("size", "message"), [(10_000_000, "cut short"), (2**31, "impossible size")]
)
def test_a_headers_sizes_are_not_believed(tmp_path, size, message):
    (tmp_path / "f").write_bytes(gzip.compress(struct.pack(">4I", 0x803, size, 28, 28)))
    with pytest.raises(UserError, match=message):
        mnist.read_idx(tmp_path / "f")


@pytest.mark.parametrize(
    ("read", "write"),
    [(mnist.read_idx, formats.idx_bytes), (smallnorb.read_matrix, formats.norb_bytes)],
)
@given(
    edits=st.dictionaries(st.integers(0, 35), st.integers(0, 255), max_size=3),
    length=st.integers(0, 60),
    zipped=st.booleans(),
)
def test_any_damage_gives_an_array_or_our_error(read, write, edits, length, zipped):
    sound = write(np.arange(24, dtype=np.uint8).reshape(2, 3, 4))
    content = bytearray(gzip.compress(sound, mtime=0) if zipped else sound)
    for position, value in edits.items():
        content[position] = value
    Path("f").write_bytes(content[:length])
    with contextlib.suppress(UserError):
        assert read(Path("f")).size == 24


def test_summary_needs_no_data():
    assert cli("summary", "capsnet/smallnorb", "--json").json["input"] == [2, 32, 32]


@pytest.mark.slow
def test_data_whose_test_images_alone_are_altered(format_root, tmp_path):
    small = ["fast/trunk", "model.widths=[8,8,16,16]", f"data.root={format_root}"]
    small += ["train.max_steps=60", "train.batch_size=16", "loss.reconstruction_weight=0.001"]
    small += ["data.generated_test_size=100"]
    for name, objects in (("multimnist-novel", 2), ("mnist-scrambled", 1)):
        splits = load(name, format_root)
        widths = {
            side: split.take(torch.arange(4), split.keys[:4])[1].shape[1]
            for side, split in splits.items()
        }
        assert widths == {"train": 1, "familiar": 1, "test": objects}
        run = train(tmp_path / name, *small, f"data.name={name}", "data.val_fraction=0.1")
        report = cli("eval", run, "--json", figures=True).json
        assert report["familiar"]["accuracy"] > report["accuracy"] + 0.15
        assert results(run)["best_val_accuracy"] > 0.4

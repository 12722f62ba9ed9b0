"""Value ranges, duplicates and overlap, and that every command reads data alike."""

import csv
import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import capsctl
from capsctl.config.data import AugmentConfig, DataConfig
from capsctl.data.augment import augment
from capsctl.data.draws import make_keys
from capsctl.data.loading import load_dataset

from helpers import TINY, checkpoint, cli, digits, results, train
from own_sets import (
    PIXELS,
    QUICK,
    check,
    in_split,
    save,
    table,
    warned,
)


def overshoot(n, image):
    values = image / np.float32(255)
    values[0, 0] = 1.02 * (n % 4 == 0)
    return values


@pytest.mark.parametrize(
    ("suffix", "convert"),
    [
        ("tif", overshoot),
        ("png", lambda n, image: image.astype(np.uint16) * 16),
        ("tif", lambda n, image: image.astype(np.int32)),
    ],
)
def test_deep_digits_span_black_to_white(suffix, convert):
    save(lambda n, name: f"{name}/{n:03}.{suffix}", convert)
    dataset = load_dataset(DataConfig(path="d"), 0)
    order = [int(Path(name).stem) for name in dataset.assignments]
    assert (dataset.splits["test"].images[:, 0, 1:].numpy() == PIXELS[order, 1:]).all()


@pytest.mark.slow
def test_the_range_comes_from_training_images_and_travels_with_the_run():
    save(
        lambda n, name: f"{'train' if n < 90 else 'test'}/{name}/{n}.png",
        lambda n, x: x.astype(np.uint16) * (16 if n < 90 else 8),
    )
    run = train(Path("run"), *QUICK, "data.path=d")
    assert checkpoint(run)["data"]["value_range"] == [0, 4080]
    assert float(capsctl.load(run).prepare("d/test/zero/90.png").max()) == pytest.approx(
        0.5, abs=0.01
    )
    cli("export", run, "--out", "m.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    assert json.loads(metadata["preprocessing"])["value_range"] == [0, 4080]
    assert warned(check("d", "data.value_range=[0,65535]"), "120 of 120", "nearly blank")


def test_masks_of_0_and_1_are_noticed_and_the_key_mends_them():
    save(lambda n, name: f"{name}/{n}.png", lambda n, image: image // 128)
    assert warned(check("d"), "nearly blank", "data.value_range")
    assert not check("d", "data.value_range=[0,1]")["warnings"]


def test_augmentation_fills_with_the_background():
    for name, convert, fill in (("dark", lambda n, x: x, []), ("light", lambda n, x: 255 - x, [1])):
        run = train(
            Path(name),
            *QUICK,
            f"data.path={save(lambda n, name: f'{name}/{n}.png', convert)}",
            "tta.shift=3",
        )
        assert checkpoint(run)["data"]["fill"] == fill
    white, moves = torch.ones(9, 1, 28, 28), AugmentConfig(shift=3, rotate=30)
    assert augment(white, make_keys(9, "k"), moves, (28, 28), fill).min() == 1
    model = capsctl.load(run)
    torch.testing.assert_close(model.scores(white), model.network(white).scores)


def test_duplicates_are_all_listed_and_can_be_dropped_and_train_says_the_same():
    copies = {**dict.fromkeys(range(90, 99), -90), 9: 30, 12: 30}  # across splits, and within one
    save(
        lambda n, name: f"{'train' if n < 90 else 'test'}/{name}/{n}.png",
        lambda n, x: PIXELS[n + copies.get(n, 0)],
    )
    report = check("d")
    (warning,) = report["warnings"]
    listed = list(csv.DictReader(Path(warning.rpartition(" ")[2]).read_text().splitlines()))
    assert listed == report["duplicates"] and Counter(
        Counter(r["set"] for r in listed).values()
    ) == {2: 11}
    assert warning in cli("train", *QUICK, "data.path=d", "--run-dir", "kept").err
    assert len(Path("kept/duplicates.csv").read_text().splitlines()) == 23

    report = check("d", "data.duplicates=drop", "data.val_fraction=0")
    assert report["counts"] == {"train": 79, "val": 0, "test": 30} and not in_split(
        report, "train"
    ) & set(range(9))
    run = train(Path("run"), *QUICK, "data.path=d", "data.duplicates=drop", "data.val_fraction=0")
    assert results(run)["train_images"] == 79
    assert (
        "Warning"
        not in cli("eval", run).err
        + cli("eval", shutil.copy(run / "checkpoints/last.pt", "alone.pt")).err
    )


def test_training_images_are_recognised_anywhere_and_changed_test_images_are_noticed(trained):
    run = train(Path("run"), *QUICK, f"data.path={save(lambda n, name: f'{name}/{n}.png')}")
    test = [
        name
        for name, split in json.loads((run / "splits.json").read_text()).items()
        if split == "test"
    ]
    Image.fromarray(255 - PIXELS[0]).save(Path("d", test[0]))
    assert "1 held-out images or their labels have changed" in cli("eval", run).err
    shutil.rmtree("d")
    save(lambda n, name: f"{name}/renamed-{n}.bmp")
    alone = shutil.copy(run / "checkpoints/best.pt", "alone.pt")
    result = cli("eval", alone, "--data", shutil.move("d", "moved"))
    assert (
        "92 of these 120 images are training images" in result.err and "no fair test" in result.out
    )

    np.savez("some.npz", **dict(zip(("images", "labels"), digits("train", 30), strict=True)))
    assert cli("eval", trained, "--data", "some.npz", "--json").json["training_images"] == 30


def test_predict_reads_what_train_reads(trained):
    np.savez("d.npz", x_test=PIXELS[:6])
    path = table("id,note", lambda n, name: f"{n:03},x" * (n < 6))
    expected = capsctl.load(trained).scores(PIXELS[:6]).amax(1).tolist()
    for source in ("d.npz", path):
        assert [
            row["score"] for row in cli("predict", trained, source, "--json").json
        ] == pytest.approx(expected, abs=1e-5)
    assert Path(cli("reconstruct", trained, "d.npz", "--out", "r.png").out.strip()).exists()


def test_a_model_of_pairs_is_tested_on_an_npz_with_two_labels_an_image(format_root):
    run = train(
        Path("run"),
        *TINY,
        "data.name=multimnist",
        f"data.root={format_root}",
        "train.max_steps=30",
        "train.lr=0.02",
    )
    images = np.pad(PIXELS[:20], ((0, 0), (4, 4), (4, 4)))
    pairs = capsctl.load(run).scores(images).topk(2).indices.numpy()
    for labels in (pairs, np.eye(10)[pairs].sum(1)):
        np.savez("d.npz", images=images, labels=labels)
        assert cli("eval", run, "--data", "d.npz", "--json").json["correct"] == 20


@pytest.mark.slow
def test_it_imports_no_compiler_and_draws_a_preview():
    save(lambda n, name: f"{name}/{n}.png")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "capsctl",
        "check-data",
        "d",
        "--preview",
        "p.png",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "capsctl.data.own.loading" in imported and not imported & {"numba", "torch._dynamo"}
    assert "all images" in done.stdout and Image.open("p.png").width > 500

"""Copies that were resized, compressed again or mirrored are found, and similar digits are not."""

import io
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from capsctl.config.data import DataConfig
from capsctl.data.loading import load_dataset, reload_dataset
from capsctl.data.own import duplicates, look_alikes
from capsctl.data.own.look_alikes import find_look_alikes

from helpers import checkpoint, cli, digits, results, train
from own_sets import ITEMS, PIXELS, QUICK, check, in_split, number, save, warned


def compressed(image, quality=60):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


CHANGES = [
    compressed,
    ImageOps.mirror,
    ImageOps.flip,
    lambda image: image.resize((64, 48)),
    lambda image: image.resize((20, 20)),
    lambda image: compressed(ImageOps.mirror(image).resize((42, 42))),
]


def changed(pixels, change):
    return np.asarray(change(Image.fromarray(pixels)))


def pairs_in(images):
    return {pair[:2] for pair in find_look_alikes(np.stack(images), list(range(len(images))))}


def sets_in(report):
    sets = defaultdict(set)
    for row in report["duplicates"]:
        sets[row["set"]].add(number(row))
    return sorted(map(sorted, sets.values()))


def with_copies(originals):
    """Save 90 training and 30 test images, of which some are changed copies of `originals[n]`."""
    return save(
        lambda n, name: f"{'train' if n < 90 else 'test'}/{name}/{n}.png",
        lambda n, x: changed(PIXELS[originals[n]], CHANGES[n % 6]) if n in originals else x,
    )


def test_changed_copies_across_splits_are_reported_and_the_run_keeps_the_warning():
    path = with_copies({n: n - 90 for n in range(90, 102)})
    report = check(path)
    assert sets_in(report) == [[n, n + 90] for n in range(12)]
    assert warned(report, "12 of the sets lie across splits", "data.duplicates=drop")
    (doubt,) = checkpoint(train(Path("run"), *QUICK, f"data.path={path}"))["data"]["doubts"]
    assert "24 images are duplicates" in doubt and ".csv" not in doubt


def test_dropping_keeps_one_of_each_set_in_the_test_set_too_and_a_checkpoint_knows_which():
    path = with_copies({90: 0, 3: 0, 96: 93, 99: 93, 10: 7})
    shutil.copy("d/test/two/119.png", "d/test/two/122.png")
    settings = ["data.duplicates=drop", "data.val_fraction=0"]
    report = check(path, *settings)
    assert in_split(report, "test") == set(range(90, 120)) - {96, 99}
    assert in_split(report, "train") == set(range(90)) - {0, 3, 7}
    run = train(Path("run"), *QUICK, f"data.path={path}", *settings)
    alone = shutil.copy(run / "checkpoints/last.pt", "alone.pt")
    assert results(run)["total"] == cli("eval", alone, "--json").json["total"] == 28


def test_a_lone_checkpoint_of_format_2_drops_only_what_its_run_dropped():
    config = DataConfig(path=with_copies({91: 1}), duplicates="drop")
    for copy in ("train/two/122.png", "test/two/125.png"):
        shutil.copy("d/test/two/119.png", f"d/{copy}")
    spec = load_dataset(config, 0).spec.model_copy(update={"reader": 2})
    splits = reload_dataset(config, 0, spec, None, {}).assignments
    assert [name for name, split in splits.items() if split == "dropped"] == ["train/two/122.png"]


def test_the_search_is_cached_until_an_image_changes(monkeypatch):
    monkeypatch.setattr(duplicates, "_FEWEST_CACHED", 0)
    assert sets_in(check(with_copies({91: 1}))) == [[1, 91]]
    with monkeypatch.context() as patch:
        patch.setattr(duplicates, "find_look_alikes", None)
        assert sets_in(check("d", "seed=1")) == [[1, 91]]
    assert sets_in(check(with_copies({92: 2}))) == [[2, 92]]


def test_a_mirror_image_of_another_class_is_no_copy():
    for n, _ in ITEMS[2:60:3]:
        for name, image in (("left", PIXELS[n]), ("right", PIXELS[n][:, ::-1])):
            Path("d", name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"d/{name}/{n}.png")
    assert not check("d")["duplicates"]


def test_similar_digits_are_no_copies():
    images = np.concatenate([digits("train")[0], digits("test")[0]])
    assert not pairs_in(images[:, None])


def test_one_shape_in_other_colours_is_no_copy():
    tints = np.array([[1, 1, 1], [1, 0.2, 0.2], [0.2, 0.6, 0.2], [0.5, 0.5, 0.5]])[..., None, None]
    assert not pairs_in([(image * tint).astype(np.uint8) for image in PIXELS[:9] for tint in tints])


def test_frames_from_a_fixed_camera_are_no_copies():
    noise = np.random.default_rng(0).normal(0, 4, (40, 1, 28, 28))
    assert not pairs_in((30 + PIXELS[0] * 0.7 + noise).astype(np.uint8))


@pytest.mark.parametrize("size", [(1, 1), (4, 4), (3, 200)])
def test_tiny_and_blank_images_do_no_harm(size):
    noise = np.random.default_rng(0).integers(256, size=(3, 3, *size), dtype=np.uint8)
    assert not pairs_in([*noise, 0 * noise[0], 0 * noise[0] + 1])


def test_a_large_set_is_cut_into_blocks_and_its_copies_are_still_found(monkeypatch):
    images, labels = digits("train", 900)
    images = list(images[labels != 1])
    count = len(images)
    for n in range(120):
        copy = CHANGES[n % 6](Image.fromarray(images[n])).resize((28, 28), Image.BILINEAR)
        images.append(np.asarray(copy))
    monkeypatch.setattr(look_alikes, "_LARGEST_BLOCK", 300)
    assert pairs_in([image[None] for image in images]) == {(n, count + n) for n in range(120)}

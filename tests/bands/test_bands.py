"""`data.bands`: images of any number of bands, at full depth, from every kind of file."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import capsctl
from capsctl.config import load_config
from capsctl.data.image_readers import BandReader
from capsctl.data.loading import load_dataset
from capsctl.errors import UserError

from band_sets import SMALL, STEADY, save_arrays, save_cube, tiles, write_tiles
from helpers import cli, refused, results, train

IMAGES, LABELS = tiles()
CUBE = IMAGES[0]


def loaded(path, *settings):
    config = load_config("custom", [f"data.path={path}", "data.bands=all", *settings])
    return load_dataset(config.data, 0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bands")
    data = write_tiles(folder / "tiles", IMAGES, LABELS)
    settings = [
        f"data.path={data}",
        "data.bands=all",
        "train.max_steps=100",
        "train.lr=0.02",
        *SMALL,
        *STEADY,
    ]
    return train(folder / "run", "custom", *settings, "data.test_fraction=0.3")


@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.npz", "a.mat", "a73.mat", "a.h5"])
def test_each_kind_of_file_gives_the_stored_values(name):
    assert np.array_equal(BandReader().cube(save_cube(Path(name), CUBE)), CUBE)


@pytest.mark.parametrize("bands", [2, 4, 6])
@pytest.mark.parametrize("layout", ["planes", "pages", "appended", "bare", "imagej"])
def test_a_tiffs_bands_may_be_laid_out_in_any_way(layout, bands):
    cube = np.resize(CUBE, (20, 24, bands))
    planes = cube.transpose(2, 0, 1)
    if layout == "appended":
        for plane in planes:
            tifffile.imwrite("a.tif", plane, append=True)
    elif layout == "bare":  # which marks a fourth band as alpha
        tifffile.imwrite("a.tif", cube, photometric="rgb" if bands == 4 else "minisblack")
    elif layout == "imagej":
        tifffile.imwrite("a.tif", planes, imagej=True)
    else:
        options = {"planarconfig": "separate"} if layout == "planes" else {}
        tifffile.imwrite("a.tif", planes, photometric="minisblack", **options)
    assert np.array_equal(BandReader().cube(Path("a.tif")), cube)


@pytest.mark.parametrize("bands", [4, 6])
def test_a_set_in_one_file_is_read_alike_in_every_format(bands):
    images, labels = tiles(bands=bands)
    files = [
        save_arrays(Path("last.npz"), images=images, labels=labels),
        save_arrays(Path("first.h5"), x=images.transpose(0, 3, 1, 2), y=labels),
        save_arrays(Path("matlab.mat"), cubes=images.transpose(1, 2, 3, 0), labels=labels),
        save_arrays(Path("set73.mat"), images=images, label=labels),
    ]
    first, *others = (loaded(file).splits["train"] for file in files)
    assert first.images.shape == (60, bands, 12, 14)
    for other in others:
        assert torch.equal(first.images, other.images) and torch.equal(first.targets, other.targets)


def test_no_level_of_sixteen_bits_is_lost():
    images = np.random.default_rng(0).permutation(60 * 32 * 32).astype(np.uint16)
    images = np.stack([images, images[::-1]], axis=1).reshape(60, 32, 32, 2)
    path = save_arrays(Path("a.npz"), images=images, labels=LABELS)
    assert len((loaded(path).splits["train"].images[:, 0] / 255).unique()) == 60 * 32 * 32


def test_scales_come_from_training_images_and_pass_over_no_data_values():
    images = IMAGES.astype(np.float32)
    images[:, 0, 0] = -9999
    arrays = {"train_images": images, "test_images": 2 * images}
    path = save_arrays(Path("a.npz"), **arrays, train_labels=LABELS, test_labels=LABELS)
    spec = loaded(path, "data.bands=[6,1-2]", "data.shown_bands=[2,1,6]").spec
    assert (spec.bands.numbers, spec.bands.shown) == ((6, 1, 2), (2, 1, 6))
    assert spec.bands.ranges[0] == pytest.approx((59_999.2, 60_008.8))
    assert "outside the ranges of their bands" in spec.doubts[0]


def test_classes_that_differ_by_a_few_counts_in_the_sixth_band_are_learned(run):
    assert results(run)["accuracy"] > 0.85


def test_files_arrays_and_tensors_get_the_same_answers(run):
    model, files = capsctl.load(run), sorted(run.parent.glob("tiles/*/00[0-2].tif"))
    expected = model.scores(files)
    first = IMAGES[:3].transpose(0, 3, 1, 2)
    for given in (IMAGES[:3], first, list(first), torch.from_numpy(first.astype(np.int32))):
        torch.testing.assert_close(model.scores(given), expected)
    torch.testing.assert_close(model.scores(CUBE), expected[:1])
    one, many = save_cube(Path("one.npz"), CUBE), save_arrays(Path("set.h5"), images=IMAGES[:3])
    rows = cli("predict", run, one, many, "--json").json
    scores = expected[[0, 0, 1, 2]].amax(1).tolist()
    assert [row["score"] for row in rows] == pytest.approx(scores, abs=1e-5)
    with pytest.raises(UserError, match="with 5 band.*have 6"):
        model.scores(CUBE[..., :5])


def test_nan_is_refused_by_file_and_band_unless_it_is_left_out():
    images = IMAGES.astype(np.float32)
    images[7, 2:4, 0, 2] = np.nan
    folder = write_tiles(Path("tiles"), images, LABELS, ".npy")
    message = refused("check-data", folder, "data.bands=all")
    assert "007.npy has NaN or infinite values in band 3, at 2 of" in message
    assert cli("check-data", folder, "data.bands=[1,2,4-6]", "--json").json["channels"] == 5
    images[..., 2] = np.nan
    path = save_arrays(Path("a.npz"), images=images, labels=LABELS)
    assert "NaN or infinite values in band 3" in refused("check-data", path, "data.bands=all")


def test_a_constant_band_is_named_and_then_ignored():
    images = IMAGES.copy()
    images[..., 1] = 7
    path = save_arrays(Path("a.npz"), images=images, labels=LABELS)
    run = train(
        Path("run"), "custom", f"data.path={path}", "data.bands=all", *SMALL, "train.max_steps=2"
    )
    (warning,) = results(run)["warnings"]
    assert "constant in band 2" in warning and "data.bands=[1,3-6]" in warning
    model = capsctl.load(run)
    assert torch.equal(model.scores(images[:2]), model.scores(IMAGES[:2]))
    save_arrays(path, images=np.ones_like(images), labels=LABELS)
    assert "Every band is constant" in refused("check-data", path, "data.bands=all")


@pytest.mark.parametrize(
    ("settings", "shape", "words"),
    [
        ("data.bands=[7]", (12, 12, 6), "names band 7, but the data has 6"),
        ("data.bands=[0]", (12, 12, 6), "counted from 1"),
        ("data.bands=[1,1-2]", (12, 12, 6), "each band once"),
        ("data.bands=[1,2] data.shown_bands=[1,2,3]", (12, 12, 6), "band 3, which is not read"),
        ("data.bands=all data.channels=3", (12, 12, 6), "data.bands=null"),
        ("data.bands=all", (8, 10, 12), "data.channel_axis"),
        ("data.bands=all", (4, 8, 8, 6), "no whole volumes"),
        ("seed=0", (12, 12, 6), "data.bands=all"),
    ],
)
def test_mistakes_are_named(settings, shape, words):
    images = np.random.default_rng(0).random((12, *shape))
    path = save_arrays(Path("a.npz"), images=images, labels=LABELS[:12])
    assert words in refused("check-data", path, *settings.split())


def test_the_warning_of_dropped_bands_names_the_key(run):
    assert "data.bands=all" in cli("check-data", run.parent / "tiles").err


def test_one_of_several_arrays_is_chosen_by_name():
    path = save_arrays(Path("a.h5"), sen1=IMAGES[..., :2], sen2=IMAGES, label=LABELS)
    assert "Set data.array" in refused("check-data", path, "data.bands=all")
    assert loaded(path, "data.array=sen2").spec.channels == 6


@pytest.mark.parametrize(
    ("setting", "cell", "task"),
    [
        ("data.task=regression", "{label}.{number}", "regression"),
        ("data.multi_label=true", "c{label}|any{parity}", "multi_label"),
    ],
)
def test_a_table_of_arrays_serves_other_tasks(setting, cell, task):
    write_tiles(Path("tiles"), IMAGES, LABELS, ".mat")
    cells = [cell.format(label=label, number=n, parity=n % 2) for n, label in enumerate(LABELS)]
    rows = [f"{number:03},{text}" for number, text in enumerate(cells)]  # no folder or suffix
    Path("tiles/list.csv").write_text("\n".join(["id,label", *rows]))
    settings = ["data.path=tiles/list.csv", "data.bands=all", setting, "train.max_steps=2"]
    run = train(Path("run"), "custom", *settings, *SMALL)
    assert results(run)["task"] == task
    assert len(cli("predict", run, "tiles/class1", "--json").json) == 20


@pytest.mark.slow
def test_masks_are_learned_from_a_faint_sixth_band():
    random = np.random.default_rng(0)
    masks = np.kron(random.integers(0, 2, (12, 4, 4)), np.ones((8, 8))).astype(np.uint8)
    images = tiles(12, size=(32, 32))[0]
    images[..., -1] = 5 * masks + random.integers(60_000, 60_003, masks.shape)
    for number, (image, mask) in enumerate(zip(images, masks, strict=True)):
        save_cube(Path(f"set/images/{number}.tif"), image)
        save_cube(Path(f"set/masks/{number}.npy"), mask)
    small = ["model.width=8", "model.depth=1", "train.batch_size=4", "train.max_steps=40"]
    run = Path("run")
    cli(
        "train",
        "segment",
        "data.path=set",
        "data.bands=all",
        *small,
        "--run-dir",
        run,
        figures=True,
    )
    assert results(run)["dice"] > 0.9
    cli("predict", run, "set/images/0.tif", "--out", "found", "--preview", "preview.png")
    (from_array,) = capsctl.load(run).predict(images[0])
    assert np.array_equal(np.asarray(Image.open("found/0.png")), from_array)
    cli("reconstruct", run)
    cli("perturb-dims", run)


@pytest.mark.slow
def test_an_exported_model_says_how_to_scale_each_band(run):
    import onnxruntime

    cli("export", run, "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    facts = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    low, high = np.transpose(facts["band_ranges"])
    scaled = ((IMAGES[:4, ..., np.subtract(facts["bands"], 1)] - low) / (high - low)).clip(0, 1)
    (scores,) = session.run(["scores"], {"images": scaled.transpose(0, 3, 1, 2).astype("f")})
    np.testing.assert_allclose(scores, capsctl.load(run).scores(IMAGES[:4]), atol=1e-4)

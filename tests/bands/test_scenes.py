"""The preset `hyperspectral`: one scene, split by area, and mapped."""

import csv
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import capsctl
from capsctl.config import load_config
from capsctl.data.batches import plain_batch, training_batch
from capsctl.data.draws import make_keys
from capsctl.data.loading import load_dataset

from band_sets import SMALL, save_arrays, save_cube, scene
from helpers import at_call, cli, refused, results, same_weights, train

CUBE, MAP = scene()
TINY = ["hyperspectral", *SMALL, "model.spectral_width=4", "data.scene.patch=3"]
TINY += ["loss.reconstruction_weight=0.0005"]


def loaded(path, *settings, seed=0):
    config = load_config("hyperspectral", [f"data.path={path}", "data.scene.patch=3", *settings])
    return load_dataset(config.data, seed)


def saved(cube=CUBE, labels=MAP, **more):
    return save_arrays(Path("scene.npz"), cube=cube, labels=labels, **more)


def covered(split, patch):
    """The scene's pixels that any patch of the split holds."""
    seen, reach = np.zeros(MAP.shape, bool), patch // 2
    for y, x in zip(*np.unravel_index(split.places.numpy(), MAP.shape), strict=True):
        seen[max(0, y - reach) : y + reach + 1, max(0, x - reach) : x + reach + 1] = True
    return seen


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    path = save_arrays(folder / "farm.mat", farm=CUBE)
    save_arrays(folder / "farm_gt.mat", farm_gt=MAP)
    return train(folder / "run", *TINY, f"data.path={path}", "train.max_steps=100", "train.lr=0.02")


def test_a_scene_and_its_map_are_found_however_they_are_kept():
    expected = loaded(saved()).splits["test"]
    Path("other").mkdir()
    save_arrays(Path("other/town_gt.mat"), gt=MAP[::-1])
    save_arrays(Path("other/farm_gt73.mat"), gt=MAP)
    save_cube(Path("folder/farm.tif"), CUBE)
    Image.fromarray(MAP).convert("P").save("folder/labels.png")
    np.save("drawn.npy", MAP.astype(float))
    for path, *settings in (
        [save_cube(Path("other/farm_corrected.npy"), CUBE.transpose(2, 0, 1))],
        ["folder"],
        [save_cube(Path("bare/a.h5"), CUBE), "data.scene.labels=drawn.npy"],
        [save_arrays(Path("a.h5"), x=CUBE, a=MAP, b=MAP[::-1]), "data.scene.labels=a"],
    ):
        found = loaded(path, *settings).splits["test"]
        assert torch.equal(found.levels, expected.levels)
        assert torch.equal(found.places, expected.places)
        assert torch.equal(found.targets, expected.targets)


def test_each_patch_lies_around_its_pixel_in_the_one_copy_of_the_scene():
    dataset = loaded(saved(), "data.scene.patch=5", "data.value_range=[0,8000]")
    split = dataset.splits["train"]
    assert all(other.levels is split.levels for other in dataset.splits.values())
    batch = plain_batch(split, torch.arange(len(split)), dataset.spec)
    padded = np.pad(CUBE, ((2, 2), (2, 2), (0, 0)), mode="edge") / 8000
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), axis=(0, 1))
    at = np.unravel_index(split.places.numpy(), MAP.shape)
    np.testing.assert_allclose(batch.images, windows[at], atol=1e-6)
    assert [dataset.spec.classes[n] for n in batch.targets[:, 0]] == list(map(str, MAP[at]))

    augment = load_config("hyperspectral", ["data.path=scene.npz"]).data.augment
    same = torch.full([100], len(split) // 2)
    mirrored = training_batch(split, same, make_keys(100, "test"), augment, dataset.spec).images
    assert len(mirrored.unique(dim=0)) == 8
    assert len(mirrored[..., 2, 2].unique(dim=0)) == 1


@pytest.mark.parametrize(("seed", "patch", "block"), [(0, 3, 9), (1, 5, 10), (2, 7, 16), (3, 3, 3)])
def test_by_area_no_pixel_is_in_the_patches_of_two_splits(seed, patch, block):
    labels = MAP.copy()
    labels[20:22, 7:12] = 9  # a class of one small field, which must train
    keys = [f"data.scene.patch={patch}", f"data.scene.block={block}"]
    dataset = loaded(saved(labels=labels), *keys, seed=seed)
    assert sum(covered(split, patch).astype(int) for split in dataset.splits.values()).max() == 1
    assert dataset.splits["train"].targets.bincount(minlength=4).min() >= 5
    assert not any("overlap" in doubt for doubt in dataset.spec.doubts)


def test_folds_share_their_test_pixels_and_differ_in_their_validation_pixels():
    first, second = (loaded(saved(), "data.folds=3", f"data.fold={n}").splits for n in (0, 1))
    assert torch.equal(first["test"].places, second["test"].places)
    assert not torch.isin(first["val"].places, second["val"].places).any()


def test_a_random_split_is_warned_of_and_a_given_one_is_measured():
    dataset = loaded(saved(), "data.scene.split=random", "data.test_fraction=0.7")
    assert len(dataset.splits["test"]) == round(0.7 * (MAP > 0).sum())
    assert "split at random" in dataset.spec.doubts[0]
    right_half = np.where(np.arange(MAP.shape[1]) >= 27, MAP, 0)
    dataset = loaded(saved(tested=right_half), "data.scene.test_labels=tested")
    assert dataset.splits["test"].places.tolist() == np.flatnonzero(right_half).tolist()
    assert "test patches overlap" in dataset.spec.doubts[0]


def test_labels_can_be_named_merged_and_marked_as_missing():
    names = np.array(["corn", "oats", "", "", "soy"])
    assert loaded(saved(classes=names)).spec.classes == ("corn", "oats", "soy")
    spec = loaded(saved(), "data.scene.unlabelled=5", "data.label_map={1: crop, 2: crop}").spec
    assert (spec.classes, spec.bands.scene.values) == (("0", "crop"), (0, 1))


@pytest.mark.slow
def test_the_map_is_in_the_labels_values_from_the_command_and_from_python(run):
    assert results(run)["accuracy"] > 0.8 and results(run)["groups"] > 1
    (row,) = cli("predict", run, run.parent, "--out", "maps", "--json").json
    found = np.asarray(Image.open("maps/farm.png"))
    assert Path(row["picture"]).exists()
    model = capsctl.load(run)
    assert np.array_equal(model.predict(CUBE)[0], found)
    speckled = np.random.default_rng(0).integers(0, 6000, CUBE.shape)
    assert not row["unfamiliar"] and model.unfamiliarity(speckled) > 3 * row["unfamiliarity"]
    (probabilities,) = model.probabilities(run.parent / "farm.mat")
    assert np.array_equal(np.array([1, 2, 5])[probabilities.argmax(0)], found)
    whole = capsctl.evaluate(run, (CUBE, MAP))
    assert whole["accuracy"] == pytest.approx((found == MAP)[MAP > 0].mean())
    assert whole["training_images"] == results(run)["train_images"]


@pytest.mark.slow
def test_a_geotiffs_map_keeps_its_place_and_pixels_without_data_get_no_answer(run):
    cube = CUBE[:9, :20].astype(np.float32)
    cube[0, :4, 3], cube[1, :2] = np.nan, -9999
    tags = [(33550, "d", 3, (20.0, 20.0, 0.0), True)]
    tifffile.imwrite("new.tif", cube, planarconfig="contig", extratags=tags)
    for _ in range(2):  # a prediction may be replaced
        assert "at 6 pixels" in cli("predict", run, "new.tif", "--out", "maps").err
    with tifffile.TiffFile("maps/new.tif") as file:
        assert file.pages.first.tags[33550].value == (20, 20, 0)
        assert (file.asarray() == 0).sum() == 6
    assert "no prediction" in refused("predict", run, "new.tif", "--out", ".")
    assert "one patch of 3x3" in refused("reconstruct", run, run.parent / "farm.mat")


@pytest.mark.slow
def test_another_scene_is_never_scored_by_the_runs_own_map():
    np.save("own.npy", MAP)
    path = save_cube(Path("a/farm.npy"), CUBE)
    run = train(
        Path("run"), *TINY, f"data.path={path}", "data.scene.labels=own.npy", "train.max_steps=2"
    )
    other = save_cube(Path("b/town.npy"), CUBE[::-1] * 9)
    assert "no label map" in refused("eval", run, "--data", other)
    np.save("its.npy", MAP[::-1])
    report = cli("eval", run, "--data", other, "--set", "data.scene.labels=its.npy", "--json").json
    assert report["total"] == (MAP > 0).sum() and "other units" in report["warnings"][0]


def test_nan_in_a_scene_is_left_out_or_refused_by_band():
    cube = CUBE.astype(np.float32)
    cube[:2] = np.nan
    dataset = loaded(saved(cube))
    assert f"{(MAP[:2] > 0).sum()} labelled pixels are left out" in dataset.spec.doubts[0]
    assert dataset.splits["train"].levels.isfinite().all()
    cube[..., 3] = np.nan
    assert "data.bands=[1-3,5-10]" in refused("check-data", saved(cube), "data.input=scene")


@pytest.mark.parametrize(
    ("arrays", "setting", "words"),
    [
        ({"labels": MAP[1:]}, "seed=0", "is 47x54"),
        ({"other": MAP}, "seed=0", "several label maps: labels, other"),
        ({"labels": 0 * MAP}, "seed=0", "labels no pixel"),
        ({"labels": MAP / 3}, "seed=0", "data.task=regression"),
        ({}, "data.scene.labels=absent", "no file, and no array"),
        ({}, "data.scene.patch=4", "should be odd"),
        ({}, "data.scene.block=60", "too few blocks"),
        ({}, "data.image_size=9", "does not apply"),
    ],
)
def test_mistakes_are_named(arrays, setting, words):
    assert words in refused("check-data", saved(**arrays), "data.input=scene", setting)


@pytest.mark.slow
def test_a_map_of_measurements_is_learned_from_python():
    values = np.where(MAP == 2, np.nan, MAP / 2)
    settings = [*TINY[1:], "data.task=regression", "train.max_steps=100", "train.lr=0.02"]
    run = capsctl.train("hyperspectral", settings, data=(CUBE, values), run_dir="run")
    assert run.results["r2"] > 0.7
    cli("predict", "run", save_cube(Path("new.npy"), CUBE), "--out", "maps")
    assert np.nanmean(np.abs(tifffile.imread("maps/new.tif") - values)) < 0.5


@pytest.mark.slow
def test_a_stopped_run_ends_as_a_whole_one_and_refuses_another_scene(monkeypatch):
    settings = [*TINY, f"data.path={saved()}", "train.max_steps=6"]
    whole = train(Path("whole"), *settings)
    with monkeypatch.context() as patch:
        at_call(patch, 3, lambda step: signal.raise_signal(signal.SIGINT))
        cli("train", *settings, "--run-dir", "stopped", status=130)
    shutil.copytree("stopped", "changed")
    cli("train", "--resume", "stopped")
    assert same_weights(whole, Path("stopped"))
    saved(np.where(MAP[..., None] == 0, 0, CUBE))  # only unlabelled pixels, which patches hold too
    assert "Cannot resume" in refused("train", "--resume", "changed")


@pytest.mark.slow
def test_every_picture_is_drawn(run):
    cli("check-data", run.parent / "farm.mat", "data.scene.patch=3", "--preview", "seen.png")
    cli("eval", run, "--out", "figures", figures=True)
    assert Path("seen.png").exists() and Path("figures/map.png").exists()
    cli("perturb-dims", run, "--out", "dims.gif")
    cli("report", run, "--out", "report.html")


@pytest.mark.slow
def test_an_exported_model_takes_scaled_patches(run):
    import onnxruntime

    cli("export", run, "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    facts = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    low, high = np.transpose(facts["band_ranges"])
    patch = ((CUBE[4:7, 10:13] - low) / (high - low)).clip(0, 1).transpose(2, 0, 1)
    (scores,) = session.run(["scores"], {"images": patch[None].astype("f")})
    (expected,) = capsctl.load(run).scores(CUBE[:9, :20])
    np.testing.assert_allclose(scores[0], expected[:, 5, 11], atol=1e-4)


@pytest.mark.slow
def test_a_sweep_over_the_folds_of_grades_is_reported(forked_runs):
    settings = [f"data.path={saved()}", "data.task=ordinal", "train.max_steps=2"]
    cli("sweep", *TINY, *settings, "data.folds=2", "data.fold=0,1", "--run-dir", "folds")
    cli("report", "folds", "--out", "table.csv")
    (row,) = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert (row["count"], row["metric"]) == ("2", "kappa")


@pytest.mark.slow
def test_a_run_on_another_scene_starts_from_trained_weights_and_their_patch(run):
    settings = [f"data.path={saved(CUBE[::-1], MAP[::-1])}", f"model.init_from={run}"]
    settings += ["loss.reconstruction_weight=0.0005", "train.max_steps=2"]
    tuned = train(Path("tuned"), "hyperspectral", *settings)
    assert results(tuned)["config"]["data"]["scene"]["patch"] == 3
    assert results(tuned)["accuracy"] > 0.7

"""A model of masks through every command."""

import csv
import json
import runpy
import socket
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import capsctl
from capsctl.config import load_config
from capsctl.config.keys import config_keys
from capsctl.data.kinds import kind_of
from capsctl.data.loading import load_dataset, with_statistics
from capsctl.models import Network
from capsctl.tasks import overlap, task_for
from capsctl.training.feed import Feed
from capsctl.training.memory import skeleton
from capsctl.training.step import Objective

from helpers import at_call, cli, metrics, refused, results, same_weights, spawn, train
from mask_sets import (
    BRIEF,
    COLOURS,
    SMALL_SEGMENTERS,
    TINY_SEGMENT,
    scenes,
    with_palette,
    write_pairs,
)

IMAGES, MASKS = scenes(32)
GREYS = np.array([0, 128, 255], np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("masks")
    write_pairs(root / "train", IMAGES[:20], GREYS[MASKS[:20]])
    write_pairs(root / "test", IMAGES[20:], GREYS[MASKS[20:]])
    return root


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    settings = [*TINY_SEGMENT, f"data.path={folder}", "train.max_steps=40", "train.lr=0.03"]
    return train(tmp_path_factory.mktemp("run") / "run", *settings)


def test_it_learns_and_its_figures_are_those_of_the_masks_that_it_writes(run, folder):
    rows = cli("predict", run, folder / "test", "--out", "out", "--json", "--preview", "p.png").json
    found = np.stack([Image.open(f"out/{number:02}.png") for number in range(12)])
    report, true = cli("eval", run, "--json", "--predictions", "p.csv").json, GREYS[MASKS[20:]]
    assert len(rows) == 12 and rows[0]["shares"]["128"] == (found[0] == 128).mean()
    for row, value in zip(report["per_class"], GREYS[1:], strict=True):
        both, either = (((found == value) & (true == value)), ((found == value) | (true == value)))
        ious = both.sum((1, 2)) / either.sum((1, 2))
        assert row["iou"] == pytest.approx(ious.mean())
        assert row["dice"] == pytest.approx((2 * ious / (1 + ious)).mean())
        assert row["pooled_iou"] == pytest.approx(both.sum() / either.sum())
        assert row["dice_95"][0] < row["dice"] < row["dice_95"][1]
    assert report["metric"] == {"name": "dice", "value": report["dice"], "higher_is_better": True}
    assert report["task"] == "masks" and report["dice"] == results(run)["dice"] > 0.6
    with Path("p.csv").open() as file:
        assert np.mean([float(r["dice"]) for r in csv.DictReader(file)]) == pytest.approx(
            report["dice"], abs=1e-5
        )
    assert "in neither the true nor the predicted mask" in cli("eval", run).out


def test_empty_masks_are_left_out_and_false_alarms_score_nothing():
    # Both, predicted and true pixels of one class: half right, empty, a false alarm, and missed.
    objects = torch.tensor([[5, 10, 10], [0, 0, 0], [0, 4, 0], [0, 0, 6]])
    counts = torch.stack([torch.full_like(objects, 100), objects], dim=1)
    report = overlap.report(counts, ("background", "spot"), ["a", "a", "b", None])
    assert report["dice"] == pytest.approx(0.5 / 3) and report["pooled_dice"] == 10 / 30
    assert (report["empty"], report["groups"], report["per_class"][0]["false_alarms"]) == (1, 3, 1)
    assert float(overlap.parts_of_dice(counts).mean()) == pytest.approx(report["dice"])


def test_copies_within_a_group_do_not_narrow_the_interval():
    def width(both, groups):
        counts = torch.stack([both, *[torch.full_like(both, 12)] * 2], 1)[:, None].repeat(1, 2, 1)
        low, high = overlap.report(counts, ("a", "b"), groups)["dice_95"]
        return high - low

    originals = torch.arange(12)
    copies = originals.repeat_interleave(9)
    grouped = width(copies, [f"patient {n}" for n in copies.tolist()])
    assert grouped == pytest.approx(width(originals, [None] * 12), rel=0.1)
    assert grouped > 2.3 * width(copies, [None] * len(copies))


def test_other_data_is_scored_by_the_runs_values(run, folder):
    own = results(run)["dice"]
    assert cli("eval", run, "--data", folder / "test", "--json").json["dice"] == own
    assert capsctl.evaluate(run, (IMAGES[20:], GREYS[MASKS[20:]]))["dice"] == own
    assert cli("eval", run, run, "--json", "--set", "data.masks.tile=16").json["dice"] == own
    assert "were trained on" in cli("eval", run, "--data", folder / "train").out
    write_pairs("other", IMAGES[:2], MASKS[:2])
    assert "unknown value 1, 2" in refused("eval", run, "--data", "other")
    cleaned = cli("eval", run, "--set", "data.masks.min_size=1000", "--json").json
    assert cleaned["dice"] == 0 and "objects under 1,000 pixels removed" in cleaned["aids"]


def test_predict_keeps_each_size_and_replaces_only_its_own_files(run, folder):
    write_pairs("new", [IMAGES[0, :9, :13]], [np.tile(IMAGES[1], (3, 2))], "a/x.jpg", "b/x.png")
    for _ in range(2):
        cli("predict", run, "new", "--out", "out", "--csv")
    assert [Image.open(f"out/{name}/x.png").size for name in "ab"] == [(13, 9), (112, 84)]
    drawn = folder / "test/masks"
    assert "is no prediction" in refused("predict", run, folder / "test/images", "--out", drawn)
    assert "--top-k" in refused("predict", run, "new", "--top-k", 2)
    assert "already shows" in refused("explain", run, "new")
    assert "no capsules of classes" in refused("refit-decoder", run)


@pytest.mark.parametrize("kind", ["palette", "colours", "resized"])
def test_a_mask_is_written_as_the_training_masks_were(kind):
    masks = [COLOURS[mask] if kind == "colours" else with_palette(mask) for mask in MASKS[:8]]
    write_pairs("d", IMAGES[:8], masks)
    size = "data.image_size=20" if kind == "resized" else "data.image_size=null"
    cli("predict", train(Path("run"), *TINY_SEGMENT, "data.path=d", size), "d", "--out", "out")
    written = Image.open("out/00.png")
    assert written.mode == ("RGB" if kind == "colours" else "P") and written.size == (56, 28)
    assert {colour for _, colour in written.convert("RGB").getcolors()} <= set(map(tuple, COLOURS))


def test_a_volume_is_predicted_into_a_volume_with_its_affine(run):
    slices = IMAGES[:5]
    upright = nibabel.Nifti1Image(slices[:, ::-1].T, np.diag([0.5, 0.5, 3, 1]))
    turned = upright.as_reoriented([[2, -1], [0, 1], [1, -1]])
    nibabel.save(turned, "scan.nii.gz")
    tifffile.imwrite("stack.tif", slices)
    for _ in range(2):
        cli("predict", run, "scan.nii.gz", "stack.tif", "--out", "out")
    written, stack = nibabel.load("out/scan.nii.gz"), tifffile.imread("out/stack.tif")
    assert np.array_equal(written.affine, turned.affine) and written.shape == turned.shape
    assert np.array_equal(nibabel.as_closest_canonical(written).get_fdata().T[:, ::-1], stack)
    assert (stack == GREYS[MASKS[:5]]).mean() > 0.9
    assert np.array_equal(capsctl.load(run).predict("scan.nii.gz")[0], written.dataobj)


def test_python_trains_on_arrays_and_answers_for_each_pixel(run):
    small = capsctl.train("segment", TINY_SEGMENT[1:], data=(IMAGES, MASKS), run_dir="arrays")
    assert small.results["classes"] == ["background", "1", "2"]
    model, images = capsctl.load(run), [IMAGES[0], IMAGES[1, :20]]
    masks, chances = model.predict(images), model.probabilities(images)
    assert [mask.shape for mask in masks] == [(28, 56), (20, 56)]
    assert np.array_equal(masks[1], GREYS[chances[1].argmax(0)])
    assert np.array_equal(masks[0], model.predict(torch.from_numpy(IMAGES[:1, None]) / 255)[0])
    assert model.capsules(images)[0].shape == (2, 8, 28, 56)
    assert model.reconstruct(images)[1].shape == (1, 20, 56)


@pytest.mark.slow
def test_the_pictures_and_the_page(run, folder):
    cli("eval", run, "--out", ".", "--limit", 3)
    cli("reconstruct", run, folder / "test/images/00.png", "--out", "r.png")
    cli("perturb-dims", run, "--class", 255, "--axes", "principal", "--out", "p.gif")
    assert Path("overlays-3.png").exists() and Image.open("p.gif").n_frames > 1
    inspected = cli("inspect", run, "--limit", 2, "--json").json
    assert inspected["uniform_dice"] == inspected["dice_by_iterations"][0]["dice"]
    cli("report", run, "--out", "r.html")
    page = Path("r.html").read_text()
    assert "The worst and the best masks" in page and 'type="range"' in page


def interrupt(step):
    raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
def test_a_resumed_run_is_the_same_run(model, folder, monkeypatch):
    settings = [*SMALL_SEGMENTERS[model], *BRIEF, f"data.path={folder}", "train.max_steps=4"]
    settings += ["data.test_limit=2", "data.crop=24"]
    whole = train(Path("whole"), *settings)
    with monkeypatch.context() as patch:
        at_call(patch, 3, interrupt)
        cli("train", *settings, "--run-dir", "cut", status=130)
    cli("train", "--resume", "cut")
    assert same_weights(whole, Path("cut"))


@pytest.mark.slow
def test_folds_are_swept_and_compared(folder):
    settings = [*TINY_SEGMENT, f"data.path={folder}", "data.test_limit=4", "data.folds=2"]
    cli("sweep", *settings, "data.fold=0,1", "model.head=capsules,softmax", "--run-dir", "s")
    assert "Dice" in cli("report", "s", "--against", "model.head=softmax").out
    runs = sorted(path.parent for path in Path("s").glob("*/results.json"))
    held = [json.loads((path / "splits.json").read_text()) for path in runs]
    assert all(sum(one[name] == "val" for one in held) == 2 for name in held[0] if "train" in name)
    pair = [path for path in runs if results(path)["config"]["data"]["fold"] == 0]
    assert "paired t over images" in cli("report", *pair, "--against", "model.head=softmax").out


def test_a_new_run_starts_from_an_earlier_ones_weights(run):
    write_pairs("d", IMAGES[:20], GREYS[MASKS[:20]])
    settings = [f"model.init_from={run}", "data.path=d", "train.lr=1e-5"]
    assert results(train(Path("again"), "segment", *BRIEF, *settings))["dice"] > 0.5


def test_configs_that_cannot_work_are_refused(folder):
    data = f"data.path={folder}"
    assert "`segment`" in refused("train", "custom", data, "data.task=masks")
    assert "digit-scenes" in refused("train", "segment", "data.name=mnist")
    for setting in ("tta.shift=1", "data.resize=pad", "train.refit_steps=5"):
        assert "other than masks" in refused("train", "segment", data, setting)


CHANGES = {
    "segment": "model.width=16 model.depth=1 model.head=softmax model.routing=uniform",
    "segcaps": "model.routed_layers=resizing model.share_kernel=false model.routing_iterations=2"
    " model.decoder_widths=[3] data.balance=weights loss.reconstruction_weight=0.01",
}


@pytest.mark.slow
@pytest.mark.parametrize("model", CHANGES)
def test_each_key_of_the_models_changes_the_first_loss(model, folder):
    def first_loss(*change):
        settings = [*SMALL_SEGMENTERS[model], *BRIEF, f"data.path={folder}", "data.test_limit=1"]
        name = Path("".join(change) or "plain")
        return metrics(train(name, *settings, "data.crop=16", *change))[0]["loss"]

    changes = CHANGES[model].split()
    assert len({first_loss(), *map(first_loss, changes)}) == len(changes) + 1
    tested = {change.partition("=")[0] for text in CHANGES.values() for change in text.split()}
    own = {key for key in config_keys(model) if key.startswith("model.")}
    assert own - tested == {"model.name", "model.init_from", "model.router"}


def step_of(model, folder):
    """Give a config with every kind of augmentation, its spec, and its training split."""
    preset, *settings = SMALL_SEGMENTERS[model]
    moves = ["data.augment.rotate=9", "data.augment.flip=true", "data.augment.erase=0.2"]
    config = load_config(preset, [*settings, *moves, f"data.path={folder}", "data.crop=16"])
    dataset = with_statistics(load_dataset(config.data, 0))
    split = dataset.splits["train"]
    return config, task_for(dataset.spec).fitted_to(split), split


@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
def test_a_step_never_reads_a_value_back(model, folder):
    """Meta tensors have no values, so anything that would stall a GPU fails on them."""
    config, spec, split = step_of(model, folder)
    split, network = split.to(torch.device("meta")), skeleton(config, spec)
    samples = Feed(split)(torch.arange(4, device="meta"), split.keys[:4])
    batch = kind_of(spec).augmented_batch(*split.scene(*samples), samples.keys, config.data.augment)
    objective = Objective(network, network.task.balancing_weights(split))
    objective(batch, torch.zeros((), device="meta"))[0].backward()
    assert all(weight.grad.is_meta for weight in network.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
def test_a_step_traces_as_one_graph(model, folder):
    config, spec, split = step_of(model, folder)
    network, kind = Network(config, spec), kind_of(spec)
    objective = Objective(network, network.task.balancing_weights(split))

    def measure(samples):
        batch = kind.augmented_batch(*split.scene(*samples), samples.keys, config.data.augment)
        return objective(batch, torch.zeros(()))

    torch.compiler.reset()
    samples = Feed(split)(torch.arange(4), split.keys[:4])
    traced = torch.compile(measure, backend="eager", fullgraph=True)
    torch.testing.assert_close(traced(samples), measure(samples), rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
def test_it_trains_in_a_cuda_graph(model, folder):
    settings = [*SMALL_SEGMENTERS[model], f"data.path={folder}", "train.max_steps=150"]
    errors = cli("train", *settings, figures=True).err
    assert "CUDA graph" in errors and "Not using" not in errors


@pytest.mark.slow
@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
def test_onnx_takes_any_size(model, folder, capsys):
    import onnxruntime

    # Each routing iteration takes long to export, and `segment` has them too.
    settings = ["model.routing=uniform"] if model == "segcaps" else ["model.depth=1"]
    run = train(Path("run"), *SMALL_SEGMENTERS[model], *settings, *BRIEF, f"data.path={folder}")
    cli("export", run, "--out", "m.onnx")
    engine = onnxruntime.InferenceSession("m.onnx")
    assert engine.get_modelmeta().custom_metadata_map["mask_values"] == "[0, 128, 255]"
    for image in (IMAGES[0], IMAGES[1, :16, :24], IMAGES[2, 5:12, 9:20]):
        (found,) = engine.run(None, {"images": image[None, None].astype(np.float32) / 255})
        np.testing.assert_allclose(found[0], capsctl.load(run).probabilities(image)[0], atol=1e-4)
    file = str(folder / "test/images/00.png")
    runpy.run_path("m_predict.py")["main"]("m.onnx", file)
    shares = cli("predict", run, file, "--json").json[0]["shares"]
    assert json.loads(capsys.readouterr().out)["shares"] == pytest.approx(shares, abs=0.01)


@pytest.mark.slow
def test_two_processes_train_as_one_does(folder):
    settings = [*SMALL_SEGMENTERS["segcaps"], *BRIEF, f"data.path={folder}", "data.test_limit=2"]
    settings += ["data.val_fraction=0.15"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    torchrun.append(f"--master-port={port}")
    process = spawn("train", *settings, "--run-dir", "two", launcher=torchrun)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    one, two = metrics(train(Path("one"), *settings))[-1], metrics(Path("two"))[-1]
    for name in ("loss", "val_dice", "val_images"):
        assert two[name] == pytest.approx(one[name], abs=2e-3)


@pytest.mark.slow
def test_the_generated_digits_need_no_download():
    settings = ["data.name=digit-scenes", "data.test_limit=5"]
    report = results(train(Path("run"), *TINY_SEGMENT, *settings))
    assert report["classes"] == ["background", "zero", "one", "two"]
    assert cli("eval", "run", "--json").json["dice"] == report["dice"]

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
from PIL import Image

import capsctl

from helpers import (
    FIRST_MODELS,
    SMALL_MODELS,
    TINY_CUSTOM,
    checkpoint,
    cli,
    digit_pairs,
    digits,
    refused,
    results,
    train,
    write_images,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [pytest.param(m, marks=[pytest.mark.slow] * (m not in FIRST_MODELS)) for m in SMALL_MODELS],
)
def test_predict_and_onnx_agree_with_eval_for_every_model(model, tmp_path):
    for split, count in (("train", 100), ("test", 30)):
        write_images(tmp_path / "d" / split, *digits(split, count))
    settings = [
        "data.image_size=[30,26]",
        "data.crop=[26,22]",
        "train.max_steps=25",
        "train.refit_steps=0",
        "train.batch_size=16",
    ]
    settings += ["model.routing_iterations=2"] * (model in ("capsnet", "mcnet", "em", "fast"))
    run = train(tmp_path / "run", "custom", "data.path=d", *SMALL_MODELS[model], *settings)
    rows = cli("predict", run, "d/test", "--json").json
    confusion = np.zeros((10, 10), int)
    for row in rows:
        confusion[int(Path(row["path"]).parent.name), int(row["label"])] += 1
    assert confusion.tolist() == results(run)["confusion"]

    cli("export", run, "--out", "m.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    rule = json.loads(metadata["preprocessing"])
    assert json.loads(metadata["classes"]) == list("0123456789") and rule["resize"] == "stretch"
    assert os.fsencode(Path(capsctl.__file__).parent) not in Path("m.onnx").read_bytes()
    engine = onnxruntime.InferenceSession("m.onnx")
    for count in (1, 7):
        paths = [row["path"] for row in rows[:count]]
        resized = [
            Image.open(p).resize((rule["width"], rule["height"]), Image.BILINEAR) for p in paths
        ]
        scores = engine.run(["scores"], {"images": np.stack(resized)[:, None] / np.float32(255)})[0]
        np.testing.assert_allclose(scores, capsctl.load(run).scores(paths), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_an_export_that_disagrees_is_not_saved(trained, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *a: [x + 1e-3 for x in run(*a)])
    assert "differs from PyTorch" in cli("export", trained, "--out", "m.onnx", status=1).err
    assert not Path("m.onnx").exists()


def test_safetensors_has_the_weights(trained):
    cli("export", trained, "--out", "m.safetensors")
    torch.testing.assert_close(
        safetensors.torch.load_file("m.safetensors"), checkpoint(trained)["weights"]
    )


def test_the_python_api_takes_paths_pil_images_and_tensors(trained, digit_folder):
    model, paths = capsctl.load(trained), sorted(digit_folder.glob("*/000*.png"))
    tensor = torch.from_numpy(digits("train", 10)[0])[:, None] / 255
    for images in (
        list(map(str, paths)),
        map(Image.open, paths),
        tensor,
        tensor.expand(-1, 3, -1, -1),
    ):
        torch.testing.assert_close(model.capsules(images), model.capsules(paths))
    predictions = model.predict(paths)
    assert sum(p.label == label for p, label in zip(predictions, model.classes, strict=True)) >= 8
    assert predictions[0].score == pytest.approx(
        float(model.capsules(paths[0]).norm(dim=2).max()), abs=1e-5
    )
    assert model.predict([]) == []
    with pytest.raises(capsctl.UserError, match=r"\[0, 1\]"):
        model.predict(tensor * 255)


def test_importing_the_package_is_light_and_leaves_the_allocator_alone():
    code = (
        "import sys, capsctl; assert 'torch' not in sys.modules; capsctl.ops.squash, capsctl.load;"
        "from capsctl.runtime import allocator; print(allocator._allowed)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "False\n"
    )


def test_dark_ink_on_white_is_noticed_and_can_be_inverted(trained, tmp_path, digit_folder):
    images, labels = digits("train", 100)
    write_images(tmp_path / "paper", 255 - images, labels)
    assert "Try --invert" in cli("predict", trained, "paper").err
    inverted = cli("predict", trained, "paper", "--invert", "--json", "--preview", "p.png")
    plain = cli("predict", trained, digit_folder, "--json")
    assert [row["label"] for row in inverted.json] == [row["label"] for row in plain.json]
    assert "Warning" not in inverted.err + plain.err and Image.open("p.png").width > 500


def test_every_command_turns_an_image_as_its_exif_says(trained):
    image, exif = digits("test", 8)[0][7], Image.Exif()
    exif[0x0112] = 6
    for name, pixels, options in (("up", image, {}), ("side", np.rot90(image), {"exif": exif})):
        Path(name, "7").mkdir(parents=True)
        Image.fromarray(pixels).save(f"{name}/7/a.png", **options)
    seen = [
        (
            cli("predict", trained, name, "--json").json[0]["score"],
            cli("eval", trained, "--data", name, "--scramble", "--json").json["scramble"],
            Path(cli("reconstruct", trained, name, "--out", "r.png").out.strip()).read_bytes(),
            Path(
                cli(
                    "perturb-dims", trained, "--image", f"{name}/7/a.png", "--out", "p.png"
                ).out.strip()
            ).read_bytes(),
        )
        for name in ("up", "side")
    ]
    assert seen[0] == seen[1]


def test_an_unreadable_file_is_named_and_the_rest_are_labelled(trained, digit_folder):
    (digit_folder / "0/bad.png").write_text("no")
    result = cli(
        "predict", trained, digit_folder, "--json", "--top-k", 3, "--capsules", "c.npz", status=2
    )
    assert len(result.json) == 100 and len(result.json[0]["top_k"]) == 3 and "bad.png" in result.err
    saved = np.load("c.npz")
    assert saved["capsules"].shape == (100, 10, 16) and saved["paths"][5] == result.json[5]["path"]


def test_an_input_is_never_overwritten_by_a_picture(trained, digit_folder):
    path = digit_folder / "0/0000.png"
    assert "one of the inputs" in refused("reconstruct", trained, digit_folder, "--out", path)
    assert "one of the inputs" in refused("predict", trained, digit_folder, "--preview", path)


@pytest.mark.slow
def test_odd_names_stay_text_everywhere(tmp_path):
    names = ["=1+1", "[bold]x[red]", "$\\frac{$", "<img src=x>", "\x1b[31m", "猫"]
    write_images(tmp_path / "d", digits("train", 30)[0], names * 5)
    run = train(
        tmp_path / "run", *TINY_CUSTOM, "data.path=d", "train.max_steps=30", "data.label=<b>|_x"
    )
    shown = cli("eval", run).out
    assert "[bold]x[red]" in shown and "\x1b" not in shown
    cli("reconstruct", run, "--count", 6)
    cli("perturb-dims", run, "--class", names[2])
    os.chdir("d")
    rows = list(csv.reader(io.StringIO(cli("predict", run, "=1+1", "--csv", "--top-k", 6).out)))
    assert rows[1][0] == "'=1+1/0000.png" and "'=1+1" in rows[1]
    cli("report", run, "--out", "r.html")
    assert "<b>" not in Path("r.html").read_text() and "&lt;b&gt;" in Path("r.html").read_text()


@pytest.mark.slow
def test_68_classes_of_48x64_rgb_pass_through_every_command(tmp_path):
    write_images(tmp_path / "d", *digit_pairs(68, 3, (48, 64)))
    run = train(
        tmp_path / "run",
        "demo",
        *SMALL_MODELS["capsnet"],
        "model.decoder_widths=[8]",
        "data.path=d",
        "train.max_steps=1",
        "train.batch_size=4",
        "model.routing_iterations=2",
    )
    assert cli("summary", run / "config.yaml", "--json").json["input"] == [3, 48, 64]
    assert np.shape(cli("eval", run, "--limit", 5, "--json").json["confusion"]) == (68, 68)
    assert len(cli("predict", run, "d/67", "--json").json) == 3
    assert cli("inspect", run, "--limit", 2, "--json").json["images"] == 2
    for command, name in (
        ("reconstruct", "r.png"),
        ("perturb-dims", "p.png"),
        ("export", "m.onnx"),
        ("report", "r.md"),
    ):
        cli(command, run, "--out", name, *["--step", 0.25] * (command == "perturb-dims"))
        assert Path(name).stat().st_size > 100


@pytest.mark.slow
def test_many_classes_learn_with_the_default_model(tmp_path):
    """A short run on small images; the full sets are measured in docs/evidence/results.md."""
    images, labels = digit_pairs(100, 40, (14, 28))
    np.savez("d.npz", images=images, labels=labels)
    settings = "data.path=d.npz", "train.max_steps=150", "train.refit_steps=0"
    found = results(train(tmp_path / "run", "custom", *settings))
    assert len(found["classes"]) == 100 and found["accuracy"] > 0.5

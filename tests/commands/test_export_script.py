"""The script beside an exported model gives the very pixels that capsctl gives its network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from capsctl.config import load_config
from capsctl.data.bands.spec import BandSpec
from capsctl.data.kinds import kind_of
from capsctl.data.kinds.standalone import images as script
from capsctl.data.masks.pixels import SliceFormat

from helpers import cli, digit_pairs, digits, spec_of, write_images

PHOTO = digit_pairs(13, 1, (150, 230))[0][12]
DEEP = PHOTO[..., 0].astype(np.uint16) * 15 + 7


def eight_bit_files():
    photo, turned = Image.fromarray(PHOTO), Image.Exif()
    turned[0x0112] = 6
    clear = photo.copy()
    clear.putalpha(photo.convert("L"))
    pictures = {
        "photo.png": photo,
        "photo.jpg": photo,
        "photo.tif": photo,
        "clear.png": clear,
        "cmyk.jpg": photo.convert("CMYK"),
        "grey.tif": photo.convert("L"),
        "bits.png": photo.convert("1"),
        "small.bmp": photo.resize((9, 14)),
    }
    for name, picture in pictures.items():
        picture.save(name)
    photo.convert("P").save("palette.gif", transparency=0)
    photo.save("turned.jpg", exif=turned)
    photo.save("turned.tif", exif=turned)
    return [*pictures, "palette.gif", "turned.jpg", "turned.tif"]


def rules_and_reader(settings=(), **facts):
    config = load_config("custom", ["data.path=unused", *settings]).data
    kind = kind_of(spec_of((20, 24)).model_copy(update=facts))
    return json.loads(json.dumps(kind.preprocessing(config))), kind.reader(config)


def assert_same(names, rules, pixels_of):
    for name in names:
        expected = pixels_of(Path(name)).astype(np.float32) / 255
        np.testing.assert_array_equal(script.prepare(Path(name), rules), expected, name)


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize(
    ("settings", "facts"),
    [
        ([], {}),
        (["data.resize=crop"], {"reader": 1}),
        (["data.resize=pad"], {"reader": 2}),
        (["data.resize=pad", "data.background=black"], {"value_range": (10, 90)}),
    ],
)
def test_ordinary_pictures(settings, facts, channels):
    rules, reader = rules_and_reader(settings, channels=channels, **facts)
    assert_same(eight_bit_files(), rules, reader.pixels)


def test_a_model_of_deep_images():
    Image.fromarray(DEEP).save("deep.png")
    tifffile.imwrite("deep.tif", DEEP, byteorder=">")
    tifffile.imwrite("floats.tif", np.where(DEEP > 3000, np.nan, DEEP / 1.3).astype("f"))
    rules, reader = rules_and_reader(deep=True, value_range=(100, 2900))
    assert_same(["deep.png", "deep.tif", "floats.tif", *eight_bit_files()], rules, reader.pixels)


@pytest.mark.parametrize("size", [None, (20, 24)])
def test_a_model_of_masks(size):
    config = load_config("segment", ["data.path=unused"]).data
    config = config.model_copy(update={"image_size": size})
    kind = kind_of(spec_of((8, 8), task="masks").model_copy(update={"channels": 3}))
    form = SliceFormat(kind.reader(config), 0, size)
    rules = kind.preprocessing(config)
    assert_same(eight_bit_files(), rules, lambda path: form.resized(form.read(path))[0])


def test_a_model_of_bands():
    np.save("cube.npy", cube := np.dstack([DEEP + 100 * band for band in range(5)]))
    ranges = ((50, 3000), (7, 7), (400, 900))
    bands = BandSpec(count=5, numbers=(1, 2, 5), shown=(1, 2, 5), ranges=ranges)
    rules, reader = rules_and_reader(["data.bands=all"], channels=3, bands=bands)
    assert_same(["cube.npy"], rules, reader.pixels)
    np.save("first.npy", cube.transpose(2, 0, 1))
    with pytest.raises(ValueError, match="height, width, 5"):
        script.prepare(Path("first.npy"), rules)


def test_what_pillow_would_read_otherwise_is_refused():
    Image.fromarray(DEEP).save("deep.png")
    tifffile.imwrite("colour.tif", PHOTO.astype(np.uint16) * 200, photometric="rgb")
    tifffile.imwrite("pages.tif", np.stack([PHOTO[..., 0]] * 5))
    for name in ("deep.png", "colour.tif", "pages.tif"):
        with pytest.raises(ValueError, match="capsctl predict"):
            script.prepare(Path(name), rules_and_reader()[0])


@pytest.mark.slow
def test_the_script_answers_as_predict_does_without_capsctl(trained):
    images = [np.kron(image, np.ones((5, 7), np.uint8)) for image in digits("test", 10)[0]]
    files = sorted(write_images(Path("new"), images, [""] * 10, ".jpg").iterdir())
    assert "python m_predict.py m.onnx" in cli("export", trained, "--out", "m.onnx").err
    for module in ("capsctl", "torch"):
        Path(f"{module}.py").write_text("raise ImportError")
    command = [sys.executable, "m_predict.py", "m.onnx", *files]
    lines = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": ""}).splitlines()
    for line, row in zip(lines, cli("predict", trained, *files, "--json").json, strict=True):
        found = json.loads(line)["probabilities"]
        assert max(found, key=found.get) == row["label"]
        assert found[row["label"]] == pytest.approx(row["probability"], abs=1e-3)

    Path("m_predict.py").write_text("# edited")
    assert "left as it is" in cli("export", trained, "--out", "m.onnx").err
    assert Path("m_predict.py").read_text() == "# edited"

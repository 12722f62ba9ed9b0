"""TIFF files give the arrays that their writers meant, and say what is left out."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from capsctl.data.image_readers import Format2Reader, Reader
from capsctl.data.images import ImageFormat, peek, stored_values

from helpers import checkpoint, refused, train
from own_sets import ITEMS, PIXELS, QUICK, check, warned

NOISE = np.random.default_rng(0).integers(65536, size=(4, 20, 24, 5), dtype=np.uint16)  # [Z,H,W,C]
FILE = Path("a.tif")


def in_order(axes):
    """Give the noise with these axes. Of an axis that is left out, it has the first place."""
    array = NOISE[tuple(slice(None) if axis in axes else 0 for axis in "ZYXC")]
    kept = [axis for axis in "ZYXC" if axis in axes]
    return array.transpose([kept.index(axis) for axis in axes])


def write_set(convert, suffix="tif", **options):
    for n, name in ITEMS[:30]:
        Path("d", name).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"d/{name}/{n}.{suffix}", convert(PIXELS[n]), **options)
    return "d"


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("YXC", {}),
        ("YXC", {"metadata": None}),
        ("YXC", {"imagej": True}),
        ("YXC", {"ome": True}),
        ("YXC", {"metadata": {"axes": "YXC"}, "compression": "zlib"}),
        ("YXC", {"planarconfig": "contig"}),
        ("ZYXC", {}),
        ("CYX", {"planarconfig": "separate"}),
        ("CYX", {"imagej": True, "metadata": {"axes": "CYX"}}),
        ("CYX", {"ome": True, "metadata": {"axes": "CYX"}}),
        ("ZCYX", {"imagej": True, "metadata": {"axes": "ZCYX"}}),
        ("ZCYX", {"imagej": True, "metadata": {"axes": "TCYX"}, "truncate": True}),
        ("ZCYX", {"ome": True, "metadata": {"axes": "ZCYX"}, "compression": "zlib"}),
        ("CZYX", {"ome": True, "metadata": {"axes": "CZYX"}}),
    ],
    ids=str,
)
def test_channels_are_found_wherever_the_file_keeps_them(axes, options):
    tifffile.imwrite(FILE, in_order(axes), photometric="minisblack", **options)
    image = peek(FILE)
    assert (image.height, image.width, image.bands) == (20, 24, 5)
    assert image.pages == (4 if "Z" in axes else 1)
    assert (stored_values(FILE) == NOISE[0, ..., :3]).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"metadata": None}, {"truncate": True}, {"volumetric": True, "tile": (16, 16)}],
    ids=str,
)
def test_a_stack_gives_its_first_page(options):
    tifffile.imwrite(FILE, in_order("ZYX"), photometric="minisblack", **options)
    assert peek(FILE).pages == 4 and (stored_values(FILE) == NOISE[0, ..., :1]).all()


@pytest.mark.parametrize(("axes", "axis"), [("CYX", 0), ("YCX", 1), ("YXC", -1), ("ZCYX", 1)])
def test_the_user_may_say_which_axis_holds_the_channels(axes, axis):
    tifffile.imwrite(FILE, in_order(axes), photometric="minisblack")
    assert (stored_values(FILE, Reader(axis)) == NOISE[0, ..., :3]).all()


def test_channels_with_a_palette_are_still_channels():
    green = np.outer([0, 1, 0], np.arange(256) * 257).astype(np.uint16)
    channels = in_order("CYX").astype(np.uint8)
    tifffile.imwrite(
        FILE, channels, photometric="palette", colormap=green, metadata={"axes": "CYX"}
    )
    assert (stored_values(FILE) == NOISE[0, ..., :3].astype(np.uint8)).all()


def test_a_thumbnail_is_neither_the_image_nor_a_lost_page():
    with tifffile.TiffWriter(FILE) as writer:
        writer.write(in_order("YX")[::4, ::4], subfiletype=1, metadata=None)
        writer.write(in_order("YX"), metadata=None)
    assert peek(FILE).pages == 1 and (stored_values(FILE)[..., 0] == in_order("YX")).all()


def test_each_file_of_an_ome_set_is_an_image_of_its_own():
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="{c}.ome.tif">urn:uuid:{c}'
        "</UUID></TiffData>"
        for c in range(2)
    )
    for c in range(2):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image><Pixels DimensionOrder="XYCZT" '
            f'Type="uint16" SizeX="24" SizeY="20" SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels>'
            "</Image></OME>"
        )
        tifffile.imwrite(f"{c}.ome.tif", NOISE[0, ..., c], description=description, metadata=None)
    assert tifffile.imread("1.ome.tif").shape == (2, 20, 24)
    assert (stored_values(Path("1.ome.tif")) == NOISE[0, ..., 1:2]).all()


def test_runs_of_format_2_keep_reading_the_first_page():
    tifffile.imwrite(FILE, in_order("YXC"))
    assert (stored_values(FILE, Format2Reader())[..., 0] == NOISE[0, 0]).all()


def test_bands_last_in_a_tiff_are_no_strip():
    path = write_set(lambda x: (x[..., None] * np.arange(1, 6)).astype(np.uint16))
    report = check(path)
    assert report["sizes"]["largest"] == [28, 28] and report["channels"] == 3
    assert warned(report, "5 bands", "first three")


def test_an_imagej_colour_image_keeps_its_three_channels_without_a_warning():
    path = write_set(lambda x: np.stack([x, x // 2, 255 - x]), imagej=True)
    report = check(path)
    assert report["channels"] == 3 and not report["warnings"]
    assert (ImageFormat(3, (28, 28)).pixels(Path("d/zero/0.tif"))[2] == 255 - PIXELS[0]).all()


def test_bands_as_pages_get_a_warning_that_the_run_keeps():
    path = write_set(lambda x: np.stack([x] * 5), imagej=True, metadata={"axes": "CYX"})
    assert warned(check(path), "5 bands", "pages")
    (doubt,) = checkpoint(train(Path("run"), *QUICK, f"data.path={path}"))["data"]["doubts"]
    assert "5 bands" in doubt


def test_unnamed_pages_get_a_warning_whose_key_makes_them_channels():
    path = write_set(lambda x: np.stack([0 * x + 9, x, x // 2]), photometric="minisblack")
    assert warned(check(path), "loses 2 of its 3", "data.channel_axis=0")
    report = check(path, "data.channel_axis=0")
    assert report["channels"] == 3 and not report["warnings"]
    # The cache must not give these pixels for another axis of the same size.
    as_rows = check(path, "data.channel_axis=1", "data.image_size=28")
    assert warned(as_rows, "nearly blank") and as_rows["sizes"]["largest"] == [3, 28]
    assert "no axis 3" in refused("check-data", path, "data.channel_axis=3")


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp", "a.tif"])
def test_the_frames_of_any_format_are_counted(name):
    first, *others = (Image.fromarray(image).convert("P") for image in PIXELS[:3])
    first.save(name, save_all=True, append_images=others)
    assert peek(Path(name)).pages == 3


@pytest.mark.parametrize("shape", [(12, 1000), (128, 9), (1, 187)])
def test_signals_in_an_npz_are_not_taken_for_pictures_in_silence(shape):
    leads = np.random.default_rng(0).normal(size=(30, *shape)).astype(np.float32)
    np.savez("set.npz", images=leads, labels=np.arange(30) % 3)
    assert warned(check("set.npz"), "look like signals", "data.input=images")
    assert not check("set.npz", "data.input=images")["warnings"]

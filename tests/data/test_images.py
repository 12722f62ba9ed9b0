import struct
import sys
import warnings
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image

from capsctl.data.image_readers import Format1Reader, Format2Reader, Reader
from capsctl.data.images import ImageFormat, peek
from capsctl.data.value_range import find_range
from capsctl.errors import UserError

RAMP = np.tile(np.arange(0, 256, 17, dtype=np.uint8), (8, 1))  # 8 high, 16 wide
GREY = ImageFormat(1, (8, 16))


def through_file(image, name, image_format=GREY, **options):
    image.save(name, **options)
    return image_format.pixels(Path(name)).astype(int)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.png"),
        ("RGB", "a.bmp"),
        ("P", "a.png"),
        ("RGBA", "a.tif"),
        ("LA", "a.PNG"),
        ("CMYK", "a.jpg"),
        ("CMYK", "a.tiff"),
        ("RGB", "[ü] 猫.webp"),
        ("L", "a.JPEG"),
        ("RGB", "a.avif"),
        ("L", "a.jp2"),
        ("L", "a.pnm"),
        ("RGB", "a.tga"),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_format_and_mode_gives_the_same_pixels(mode, name, channels):
    image = Image.fromarray(RAMP).convert(mode)
    pixels = (
        through_file(image, name, ImageFormat(channels, (8, 16)), quality=100, lossless=True)
        if "tif" not in name
        else through_file(image, name, ImageFormat(channels, (8, 16)))
    )
    assert pixels.shape == (channels, 8, 16) and np.abs(pixels - RAMP).max() <= 1


def test_one_bit_images():
    assert (through_file(Image.fromarray(RAMP > 127), "a.png") == 255 * (RAMP > 127)).all()


@pytest.mark.parametrize(
    ("array", "name"),
    [
        (RAMP.astype(np.uint16) * 257, "a.png"),
        (RAMP.astype(">u2") * 257, "a.tif"),
        (RAMP / np.float32(255), "a.tif"),
    ],
)
def test_deep_images_are_scaled_not_clipped(array, name):
    assert (through_file(Image.fromarray(array), name) == RAMP).all()


def test_a_dark_16_bit_image_stays_dark_among_bright_ones_and_in_format_1s_runs():
    for facts in ({"value_range": (0, 65535), "deep": True}, {"reader": Format1Reader()}):
        dark = Image.fromarray(RAMP.astype(np.uint16))
        assert through_file(dark, "a.png", ImageFormat(1, (8, 16), **facts)).max() == 1


@pytest.mark.parametrize(("background", "expected"), [("white", 255 - RAMP), ("black", 0 * RAMP)])
def test_alpha_is_composited_on_the_stated_background(background, expected):
    ink = Image.fromarray(np.dstack([0 * RAMP] * 3 + [RAMP]))
    assert (
        through_file(ink, "a.png", ImageFormat(1, (8, 16), background=background)) == expected
    ).all()


def test_a_palettes_transparent_colour_is_composited_too():
    assert through_file(Image.fromarray(RAMP).convert("P"), "a.png", transparency=0)[0, 0, 0] == 255


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_is_applied_to_files_and_to_pil_images(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = through_file(Image.fromarray(np.rot90(RAMP)), name, exif=exif)
    assert np.abs(pixels - RAMP).max() <= 3
    with Path(name).open("rb") as file, Image.open(file) as image:
        assert (GREY.pixels(image) == pixels).all()
    assert peek(Path(name))[:4] == (8, 16, 1, False)


def test_the_three_resize_rules():
    stretch, pad, crop = (
        ImageFormat(1, (16, 16), rule, "black").pixels(Image.fromarray(RAMP))[0]
        for rule in ("stretch", "pad", "crop")
    )
    assert (stretch == RAMP[0]).all()
    assert (pad[4:12] == RAMP).all() and not pad[:4].any()
    assert crop.min() > 50 and crop.max() < 205


def chunk(kind, body):
    """Make a part of a PNG file."""
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def test_a_huge_image_is_refused_from_its_header():
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 13_000, 13_000, 8, 0, 0, 0, 0))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(UserError, match="a.png is over the limit"):
        GREY.pixels(Path("a.png"))


COLOUR = np.dstack([RAMP, RAMP // 2, 255 - RAMP])
DEEP = COLOUR.astype(np.uint16) * 257
RGB = ImageFormat(3, (8, 16))


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (65535 - DEEP[..., 0], {"photometric": "miniswhite"}),
        (255 - RAMP, {"photometric": "miniswhite"}),
        (DEEP[..., 0], {"byteorder": ">", "compression": "lzw", "predictor": True}),
        (
            DEEP.transpose(2, 0, 1),
            {"planarconfig": "separate", "photometric": "rgb", "compression": "zlib"},
        ),
        ((RAMP.astype(int) - 128).astype(np.int8), {}),
        (RAMP / 255, {"bigtiff": True, "tile": (16, 16)}),
        (COLOUR / np.float32(255), {"photometric": "rgb"}),
        (COLOUR, {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.dstack([COLOUR, RAMP]), {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (np.dstack([DEEP, DEEP[..., 1]]), {"photometric": "rgb"}),
        (np.dstack([DEEP, DEEP]), {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.stack([RAMP, 0 * RAMP]), {}),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_scientific_tiffs(array, options):
    tifffile.imwrite("a.tif", array, **options)
    pixels = RGB.pixels(Path("a.tif")).transpose(1, 2, 0)
    assert (pixels == (COLOUR if peek(Path("a.tif")).bands > 1 else RAMP[..., None])).all()


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_tiff_is_turned_as_pillow_turns_it(turn):
    noise = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    tifffile.imwrite("a.tif", noise, extratags=[(274, "H", 1, turn)])
    ours, pillows = (
        ImageFormat(1, (8, 8), reader=r).pixels(Path("a.tif")) for r in (Reader(), Format1Reader())
    )
    assert (ours == pillows).all() and (ours == noise).all() == (turn == 1)


def test_16_bit_colour_png_keeps_its_low_bits():
    Path("a.png").write_bytes(imagecodecs.png_encode(COLOUR.astype(np.uint16) * 4))
    assert (RGB.pixels(Path("a.png")).transpose(1, 2, 0) == COLOUR).all()


@pytest.mark.parametrize("turn", range(1, 9))
@pytest.mark.parametrize("bands", [2, 3, 4])
def test_a_16_bit_colour_png_is_turned_as_an_8_bit_one_is(turn, bands):
    noise = np.random.default_rng(0).integers(256, size=(8, 16, bands), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = turn
    Image.fromarray(noise).save("shallow.png", exif=exif)
    deep = imagecodecs.png_encode(noise.astype(np.uint16) * 257)
    Path("deep.png").write_bytes(deep[:33] + chunk(b"eXIf", exif.tobytes()[6:]) + deep[33:])
    full_range = ImageFormat(3, (8, 16), value_range=(0, 65535), deep=True)
    assert (full_range.pixels(Path("deep.png")) == RGB.pixels(Path("shallow.png"))).all()
    assert peek(Path("deep.png"), Format2Reader())[:2] == (8, 16)


def write_dicom(name, stored, kind="MONOCHROME2", **tags):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SOPInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    file.set_pixel_data(stored, kind, 16)
    file.update(tags)
    file.save_as(name, enforce_file_format=True)


@pytest.mark.parametrize("kind", ["MONOCHROME2", "MONOCHROME1"])
def test_dicom_is_rescaled_windowed_and_inverted(kind):
    stored = 2 * RAMP.astype(np.uint16) + 1000
    stored[0, -1] = 4000  # bone, outside the window
    tags = {
        "RescaleSlope": 0.5,
        "RescaleIntercept": -600,
        "WindowCenter": [28, 300],
        "WindowWidth": [256, 1500],
    }
    write_dicom("IM001", stored, kind, **tags)
    assert (GREY.pixels(Path("IM001")) == (RAMP if kind[-1] == "2" else 255 - RAMP)).all()
    wide = ImageFormat(1, (8, 16), value_range=(-100, 2450), deep=True, range_is_given=True)
    assert np.ptp(wide.pixels(Path("IM001"))[0, 1]) in (25, 26)


def test_heic_and_the_extra_that_a_missing_reader_needs(monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(RAMP).resize((64, 32), 0)).save("a.heic", quality=-1)
    assert (
        np.abs(
            ImageFormat(1, (32, 64)).pixels(Path("a.heic"))[0, ::4, ::4] - RAMP.astype(int)
        ).max()
        <= 2
    )
    write_dicom("a.dcm", RAMP.astype(np.uint16))
    for module, name, extra in (("pillow_heif", "a.heic", "heic"), ("pydicom", "a.dcm", "dicom")):
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(UserError, match=rf"pip install '.\[{extra}\]'"):
            GREY.pixels(Path(name))


def test_an_unknown_kind_is_never_called_damaged_and_warning_filters_stay():
    Path("a.png").write_text("<svg/>")
    before = list(warnings.filters)
    with pytest.raises(UserError, match="no kind that capsctl reads") as error:
        GREY.pixels(Path("a.png"))
    assert "damaged" not in str(error.value) and warnings.filters == before


@pytest.mark.parametrize(
    ("scale", "offset", "expected"),
    [(1 / 255, 0, (0, 1)), (16, 0, (0, 4080)), (0.1, 290, (290, 315.5)), (8, -1000, (-1000, 1040))],
)
@pytest.mark.parametrize(
    ("odd", "pixels"), [(-9999, 60), (65535, 60), (np.nan, 60), (-3e38, 5), (9000, 1)]
)
def test_no_data_and_hot_pixels_do_not_move_the_range(scale, offset, expected, odd, pixels):
    images = np.tile(RAMP * float(scale) + offset, (20, 2, 1))
    assert find_range(images) == pytest.approx(expected)
    for number, image in enumerate(images):
        image.flat[:pixels] = odd * (1 + number * (pixels == 1))
    assert find_range(images) == pytest.approx(expected)


def test_a_large_jpeg_is_decoded_at_a_reduced_size_and_looks_the_same(monkeypatch):
    Image.fromarray(RAMP).resize((1600, 800), Image.BICUBIC).save("large.jpg", quality=95)
    whole = GREY.pixels(Image.open("large.jpg").copy()).astype(int)
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda x, *a, **k: sizes.append(x.size) or resize(x, *a, **k)
    )
    assert abs(GREY.pixels(Path("large.jpg")) - whole).max() <= 1
    assert sizes[0] == (200, 100)

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from capsctl.data.images import ImageFormat, peek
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


def test_a_dark_16_bit_image_stays_dark():
    assert through_file(Image.fromarray(RAMP.astype(np.uint16)), "a.png").max() == 1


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
    assert peek(Path(name)) == (8, 16, True)


def test_the_three_resize_rules():
    stretch, pad, crop = (
        ImageFormat(1, (16, 16), rule, "black").pixels(Image.fromarray(RAMP))[0]
        for rule in ("stretch", "pad", "crop")
    )
    assert (stretch == RAMP[0]).all()
    assert (pad[4:12] == RAMP).all() and not pad[:4].any()
    assert crop.min() > 50 and crop.max() < 205


def test_a_huge_image_is_refused_from_its_header():
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 13_000, 13_000, 8, 0, 0, 0, 0))
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(UserError, match="a.png is over the limit"):
        GREY.pixels(Path("a.png"))

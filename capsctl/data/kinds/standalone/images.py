"""Runs a model that capsctl exported, and prepares its images exactly as capsctl does.

    pip install numpy pillow onnxruntime
    python THIS_FILE MODEL.onnx IMAGE ...

Another library's resizing gives other pixels, and can change answers. So use `prepare`, or compare
your own code with it. A file that Pillow would read otherwise than capsctl is refused.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

Rules = dict[str, Any]  # the model's metadata `preprocessing`


def prepare(path: Path, rules: Rules) -> np.ndarray:
    """Turn a file into the model's input, float32 [C,H,W] in [0, 1]."""
    planes = read_bands(path, rules) if "bands" in rules else read_picture(path, rules)
    return np.stack([resized(plane, rules) for plane in planes]).astype(np.float32) / 255


def read_picture(path: Path, rules: Rules) -> list[Image.Image]:
    """Give a picture's channels: upright, in 8 bits, and laid on the background."""
    with path.open("rb") as file, Image.open(file) as opened:
        if side := rules["jpeg_draft_side"]:  # a large JPEG is decoded at a fraction of its size
            opened.draft(None, (side, side))
        is_deep = opened.mode.startswith(("I", "F"))
        loses_bits = not is_deep and ";16" in str(opened.tile)
        if loses_bits or (is_deep and not rules["deep"]) or is_unusual_tiff(opened):
            raise ValueError("Pillow cannot read this file as capsctl does. Use `capsctl predict`.")
        opened.load()
        image = ImageOps.exif_transpose(opened)
    value_range = rules["value_range"] if is_deep == rules["deep"] else None
    if value_range and (is_deep or opened.format == "TIFF"):  # these are scaled first, others last
        image, value_range = in_8_bits(image, *value_range), None
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, rules["background"])
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    image = image.convert("RGB" if rules["channels"] == 3 else "L")
    if value_range:
        image = in_8_bits(image, *value_range)
    return list(image.split()) if rules["channels"] == 3 else [image] * rules["channels"]


def is_unusual_tiff(image: Any) -> bool:
    """Tell a TIFF that is not one page of plain grey or of 8-bit RGB."""
    if image.format != "TIFF":
        return False
    bits, zero_is_white = max(image.tag_v2.get(258, [1])), image.tag_v2.get(262) == 0
    is_plain = (image.mode, bits) in (("L", 8), ("RGB", 8), ("I;16", 16), ("I;16B", 16), ("F", 32))
    return image.n_frames > 1 or zero_is_white or not is_plain


def in_8_bits(image: Image.Image, black: float, white: float) -> Image.Image:
    """Scale that range to 0-255. What lies outside it is clipped, and NaN is black."""
    values = np.asarray(image)
    values = np.nan_to_num(values.astype(np.promote_types(values.dtype, np.float32)), nan=black)
    levels = (values.clip(black, white) - black) * (255 / (white - black or 1))
    return Image.fromarray(levels.round().astype(np.uint8))


def read_bands(path: Path, rules: Rules) -> list[Image.Image]:
    """Give the model's bands of an NPY file [H,W,bands], each scaled from its range to 0-255."""
    cube = np.load(path) if path.suffix == ".npy" else np.empty(0)
    if cube.shape[2:] != (rules["band_count"],):
        raise ValueError(f"Give an NPY file that holds [height, width, {rules['band_count']}].")
    values = cube[..., [number - 1 for number in rules["bands"]]]
    if not np.isfinite(values).all():
        raise ValueError("It has NaN or infinite values.")
    low, high = np.transpose(rules["band_ranges"])
    gain = np.divide(255, high - low, out=np.zeros_like(low), where=low < high)
    levels = ((values.clip(low, high) - (low + high) / 2) * gain + 127.5).clip(0, 255)
    return [Image.fromarray(band) for band in levels.astype(np.float32).transpose(2, 0, 1)]


def resized(plane: Image.Image, rules: Rules) -> np.ndarray:
    """Bring one channel to the model's size, if it has one, by stretching, cropping or padding."""
    size, smooth = (rules["width"], rules["height"]), Image.Resampling.BILINEAR
    if size in (plane.size, (None, None)):
        return np.asarray(plane)
    if rules["resize"] == "stretch":
        return np.asarray(plane.resize(size, smooth))
    if rules["resize"] == "crop":
        return np.asarray(ImageOps.fit(plane, size, smooth))
    zoom = min(size[0] / plane.width, size[1] / plane.height)
    width, height = (max(1, round(side * zoom)) for side in plane.size)
    canvas = Image.new(plane.mode, size, rules["background"])
    corner = ((size[0] - width) // 2, (size[1] - height) // 2)
    canvas.paste(plane.resize((width, height), smooth), corner)
    return np.asarray(canvas)


def main(model: str, *paths: str) -> None:
    """Print a line of JSON for each file, with each class's probability or each target's value."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    rules = json.loads(metadata["preprocessing"])
    names = json.loads(metadata.get("targets") or metadata.get("classes") or "[]")
    outputs = [output.name for output in session.get_outputs()]
    shown = "probabilities" if "probabilities" in outputs else outputs[0]
    for path in paths:
        try:
            images = prepare(Path(path), rules)[None]
        except (OSError, ValueError) as error:
            sys.exit(f"{path}: {error}")
        title, answer = shown, session.run([shown], {"images": images})[0][0]
        if answer.ndim == 3:  # a model of masks gives [classes,H,W]
            mask = answer.argmax(0)
            title, answer = "shares", np.bincount(mask.ravel(), minlength=len(names)) / mask.size
        by_name = dict(zip(names or range(len(answer)), answer.tolist(), strict=True))
        print(json.dumps({"path": path, title: by_name}))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

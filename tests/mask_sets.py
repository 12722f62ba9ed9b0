"""Small sets of real digits with their masks, in the forms that people keep them in."""

from pathlib import Path

import numpy as np
from PIL import Image

from capsctl.config import load_config
from capsctl.data.loading import load_dataset

from helpers import digits

SMALL_SEGMENTERS = {
    "segment": ["segment", "model.width=8", "model.depth=2"],
    "segcaps": ["segcaps/nuclei", "model.width=2", "model.decoder_widths=[4]"],
}
BRIEF = ["train.max_steps=2", "train.batch_size=4", "runtime.kernels=reference"]
TINY_SEGMENT = [*SMALL_SEGMENTERS["segment"], *BRIEF]
COLOURS = np.array([[0, 0, 0], [200, 30, 30], [30, 90, 220]], np.uint8)


def scenes(count=12, classes=3):
    """Give images uint8 [N,28,56] of two digits, and their classes: 1 left, and 2 right."""
    left, right = np.split(digits("train", 2 * count)[0], 2)
    images = np.concatenate([left, right // 2], axis=2)
    masks = np.concatenate([left > 127, (classes - 1) * (right > 127)], axis=2)
    return images, masks.astype(np.uint8)


def write_pairs(folder, images, masks, image="images/{}.png", mask="masks/{}.png", **saving):
    """Save each pair under these names. A mask is an array or a PIL image."""
    for number, pair in enumerate(zip(images, masks, strict=True)):
        for content, name, options in zip(pair, (image, mask), ({}, saving), strict=True):
            path = Path(folder) / name.format(f"{number:02}")
            path.parent.mkdir(parents=True, exist_ok=True)
            picture = content if isinstance(content, Image.Image) else Image.fromarray(content)
            picture.save(path, **options)
    return Path(folder)


def with_palette(mask, colours=COLOURS):
    image = Image.fromarray(mask)
    image.putpalette(colours.tobytes())
    return image


def load(path, *settings):
    return load_dataset(load_config("segment", [f"data.path={path}", *settings]).data, seed=0)


def stored_masks(dataset):
    """Give the classes [N,S,H,W] that a data set holds, in the order of its files."""
    store = dataset.splits["train"].store
    return np.stack([store.case(row).classes for row in range(len(dataset.items))])

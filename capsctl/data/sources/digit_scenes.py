"""Generated scenes of overlapping digits with their masks, made from the packaged MNIST sample."""

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.draws import below, make_keys, uniform
from capsctl.data.sources.mnist import load_sample

_KINDS = ("zero", "one", "two")  # the classes, after the background
_SIDE = 48
_DIGITS_IN_A_SCENE = 3
_SCENES = {"train": 2000, "val": 100, "test": 300}
_DIMMEST_INK = 0.4  # digits differ in brightness, which shows the one in front


def digit_scenes(config: DataConfig) -> dict[str, np.ndarray]:
    """Give the arrays of an NPZ file of images and masks. No two splits share a digit."""
    sample = load_sample(config)
    arrays = {"classes": np.array(["background", *_KINDS])}
    for split in _SCENES:
        images, labels = sample["test" if split == "test" else "train"]
        rows = np.flatnonzero(labels < len(_KINDS))
        if split == "val":
            rows = rows[::10]
        elif split == "train":
            rows = np.setdiff1d(rows, rows[::10])
        scenes = _draw(images[rows, 0], labels[rows], split)
        arrays[f"{split}_images"], arrays[f"{split}_masks"] = scenes
    return arrays


def _draw(digits: np.ndarray, labels: np.ndarray, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Lay digits [n,28,28] over one another. A pixel belongs to the last whose ink covers it."""
    count, side = _SCENES[split], digits.shape[1]
    images, masks = np.zeros((count, _SIDE, _SIDE)), np.zeros((count, _SIDE, _SIDE), np.uint8)
    for layer in range(_DIGITS_IN_A_SCENE):
        which, down, across, light = uniform(make_keys(count, split, layer), 4, "digit scenes")
        chosen = below(which, len(digits)).tolist()
        tops, lefts = (below(draws, _SIDE - side + 1).tolist() for draws in (down, across))
        inks = (_DIMMEST_INK + (1 - _DIMMEST_INK) * light).tolist()
        for scene, (row, top, left, ink) in enumerate(zip(chosen, tops, lefts, inks, strict=True)):
            window = (scene, slice(top, top + side), slice(left, left + side))
            cover = digits[row] / 255
            images[window] = (1 - cover) * images[window] + cover * ink
            masks[window][cover > 0.5] = labels[row] + 1
    return (255 * images).round().astype(np.uint8), masks

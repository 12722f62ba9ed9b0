"""Splits a scene's pixels by area, so that patches of two splits never share a pixel.

The scene is tiled with square blocks, and each block goes whole to one split. A pixel whose patch
reaches into a block of another split is left out. N labelled pixels, in a scene of H x W.
"""

import math
from collections.abc import Sequence

import numpy as np

from capsctl.arithmetic import divide_rounding_up
from capsctl.config.data import DataConfig
from capsctl.data.own.stratify import Units

TRAIN, VAL, TEST, GAP = range(4)  # the first three are in the order of `SPLITS`

_PATCHES_ACROSS_A_BLOCK = 3  # then half of a lone block's pixels have their patches inside it
_BLOCKS_ACROSS_A_SCENE = 8
_FEWEST_TRAINED = 5  # pixels of each class

Strata = Sequence[tuple[str, ...]]


def block_side(size: tuple[int, ...], config: DataConfig) -> int:
    """Give `data.scene.block`, or choose a side that leaves narrow gaps and dozens of blocks."""
    across = round(math.sqrt(size[0] * size[1]) / _BLOCKS_ACROSS_A_SCENE)
    return config.scene.block or max(_PATCHES_ACROSS_A_BLOCK * config.scene.patch, across)


class Areas:
    """Deals out the blocks of one scene."""

    def __init__(self, places: np.ndarray, size: tuple[int, ...], config: DataConfig) -> None:
        """Take the places [N] of the labelled pixels, counted row by row."""
        self.config, (height, width) = config, size
        side, reach = block_side(size, config), config.scene.patch // 2
        rows, columns = np.divmod(places, width)

        def block_at(down: int, across: int) -> np.ndarray:
            y, x = (rows + down).clip(0, height - 1), (columns + across).clip(0, width - 1)
            return y // side * divide_rounding_up(width, side) + x // side

        self.blocks = block_at(0, 0)  # [N]
        # A patch is no larger than a block, so its corners show all the blocks that it touches.
        ends = (-reach, reach)
        self.touched = np.stack([block_at(y, x) for y in ends for x in ends], axis=1)  # [N,4]
        self.owners = np.full(self.touched.max() + 1, TRAIN)  # each block's split

    def split(self, strata: Strata, seed: int, cuts_test: bool = True) -> np.ndarray:
        """Give each pixel's split [N], or `GAP`. The test pixels are the same for every fold."""
        config = self.config
        classes = np.unique([stratum[0] for stratum in strata], return_inverse=True)[1]
        if cuts_test:
            pool, units = self._training_units(strata, seed)
            self._hold_out(pool[units.share(config.test_fraction)], TEST, classes)
        if config.folds or config.val_fraction:
            pool, units = self._training_units(strata, seed)
            if config.folds:
                self._hold_out(pool[units.fold(config.folds, config.fold)], VAL, classes)
            else:
                self._hold_out(pool[units.share(config.val_fraction)], VAL, classes)
        return self._splits()

    def _splits(self) -> np.ndarray:
        owners = self.owners[self.touched]
        return np.where((owners == owners[:, :1]).all(1), owners[:, 0], GAP)

    def _training_units(self, strata: Strata, seed: int) -> tuple[np.ndarray, Units]:
        """Give the pixels that still train, and their blocks as units to deal out."""
        pool = np.flatnonzero(self._splits() == TRAIN)
        numbers = np.unique(self.blocks[pool], return_inverse=True)[1]
        return pool, Units([strata[pixel] for pixel in pool.tolist()], numbers, seed)

    def _hold_out(self, pixels: np.ndarray, split: int, classes: np.ndarray) -> None:
        """Give the blocks of these pixels to `split`, but for those that a class needs to train."""
        trained_before = self._splits() == TRAIN
        wanted = np.bincount(classes[trained_before], minlength=classes.max() + 1)
        wanted = wanted.clip(max=_FEWEST_TRAINED)
        self.owners[self.blocks[pixels]] = split
        while True:
            trains = self._splits() == TRAIN
            is_short = np.bincount(classes[trains], minlength=len(wanted)) < wanted
            if not is_short.any():
                return
            # Take back the block that costs the first such class the most pixels.
            in_the_way = self.touched[trained_before & ~trains & (classes == is_short.argmax())]
            in_the_way = in_the_way[self.owners[in_the_way] == split]
            self.owners[np.bincount(in_the_way).argmax()] = TRAIN


def overlapping_share(
    tested: np.ndarray, trained: np.ndarray, size: tuple[int, ...], patch: int
) -> float:
    """Measure the share of the patches at the places `tested` that overlap one at `trained`."""
    from scipy.ndimage import maximum_filter

    trains = np.zeros(size, bool)
    trains.flat[trained] = True
    return float(maximum_filter(trains, 2 * patch - 1, mode="constant").ravel()[tested].mean())

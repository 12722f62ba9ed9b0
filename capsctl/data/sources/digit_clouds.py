"""Clouds of points in the plane, drawn from the ink of the packaged MNIST sample."""

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.clouds.sampling import points_in_cells
from capsctl.data.kinds.clouds import STORED_MULTIPLE
from capsctl.data.sources.mnist import load_sample


def digit_clouds(config: DataConfig) -> dict[str, np.ndarray]:
    """Give the arrays of an NPZ file of clouds and their labels."""
    arrays, count = {}, STORED_MULTIPLE * config.points
    for split, (images, labels) in load_sample(config).items():
        inks = images[:, 0, ::-1].transpose(0, 2, 1)  # [N,x,y], with y upwards
        arrays[f"{split}_points"] = np.stack([points_in_cells(ink, count) for ink in inks])
        arrays[f"{split}_labels"] = labels
    return arrays

"""From a shape of any form to a fixed number of points [count,D], in random order.

The draws are the same every time, so a shape gives the same points wherever it is read.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from capsctl.data.draws import make_keys, shuffled, uniform


class Shape(NamedTuple):
    """Points in their file's own units, and if they are a mesh's vertices, its triangles."""

    points: np.ndarray  # [N,D]
    faces: np.ndarray | None = None  # [F,3]

    def sample(self, count: int) -> np.ndarray:
        """Take `count` of the points, or of a mesh, spread that many evenly over its surface."""
        if self.faces is None:  # a small cloud is repeated
            order = shuffled(len(self.points), "points").numpy()
            return self.points[np.resize(order, count)]
        corners = self.points[self.faces]  # [F,3,D]
        sides = corners[:, 1:] - corners[:, :1]
        areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
        chosen, steps = _choose(areas, count), _draws(count)[:, 1:3]
        # A point in the far half of the sides' parallelogram is folded back into the triangle.
        steps = np.where(steps.sum(1, keepdims=True) > 1, 1 - steps, steps)
        return corners[chosen, 0] + (steps[..., None] * sides[chosen]).sum(1)


@lru_cache(maxsize=4)
def _draws(count: int) -> np.ndarray:
    """Give each point four uniform draws [count,4]: one picks its face or cell, three place it."""
    return uniform(make_keys(count, "points"), 4, "sampling").T.double().numpy()


def _choose(weights: np.ndarray, count: int) -> np.ndarray:
    """Draw `count` indices, each as often as its weight says."""
    ends = np.cumsum(weights, dtype=np.float64)
    return np.searchsorted(ends[:-1], _draws(count)[:, 0] * ends[-1], side="right")


def points_in_cells(weights: np.ndarray, count: int) -> np.ndarray:
    """Scatter points over a grid of pixels or voxels, in proportion to each cell's weight."""
    cells = np.flatnonzero(weights)
    chosen = cells[_choose(weights.ravel()[cells], count)]
    corners = np.stack(np.unravel_index(chosen, weights.shape), axis=1)
    return corners + _draws(count)[:, 1 : 1 + weights.ndim]


class Cloud(NamedTuple):
    """Points as the network takes them, which are `(original - centre) * scale`."""

    points: np.ndarray  # float32 [D,count], about their mean, and within a distance of 1 from it
    centre: np.ndarray  # [D]
    scale: float

    @classmethod
    def of(cls, points: np.ndarray) -> "Cloud":
        """Centre and scale points [count,D], so that neither their place nor their unit matters."""
        centre = points.mean(0)
        scale = 1 / float(np.linalg.norm(points - centre, axis=1).max())
        return cls(((points - centre) * scale).T.astype(np.float32), centre, scale)

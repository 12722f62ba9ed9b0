"""A trained model of canonical capsules as an object that takes shapes.

N shapes in D dimensions, of whose points the network sees P.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsctl.data.clouds.files import is_one_shape, read_shape
from capsctl.data.clouds.loading import stored_cloud
from capsctl.data.clouds.sampling import Cloud, Shape
from capsctl.data.kinds.clouds import STORED_MULTIPLE
from capsctl.errors import UserError
from capsctl.run.classifier import Classifier, in_batches


class ShapePrediction(NamedTuple):
    """What canonical capsules say of one shape."""

    parts: np.ndarray  # the part of each of its points or vertices, in their own order
    pose: np.ndarray  # [D+1,D+1]: takes its own coordinates, with a 1 added, to the canonical pose
    features: np.ndarray
    label: str | None  # by the linear probe, if the run's data had labels


class ReadShape(NamedTuple):
    """A shape as its file has it, and the P points of it that the network sees."""

    shape: Shape
    cloud: Cloud


class Canonicalizer(Classifier):
    """Runs canonical capsules on shapes: paths, arrays [points,D], or a stack of those."""

    def predict(self, shapes: Any) -> list[ShapePrediction]:  # type: ignore[override]
        """Give each shape's parts, pose and features."""
        answers = []
        for batch in in_batches(self._each(shapes), self.batch_size):
            answers += self.answers(batch, self.outputs_of(self.stacked(batch)))
        return answers

    def prepare(self, images: Any, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Give what the network sees, [N,D,1,P]."""
        refuse_image_options(invert, drawing)
        return self.stacked(list(self._each(images)))

    def _batches(self, images: Any, invert: bool, drawing: bool) -> Iterator[Tensor]:
        refuse_image_options(invert, drawing)
        return map(self.stacked, in_batches(self._each(images), self.batch_size))

    def read(self, source: Path | np.ndarray, name: str) -> ReadShape:
        """Read one shape, and centre and scale it as training did."""
        shape, points = read_shape(source, name), self.network.spec.size[1]
        cloud = stored_cloud(shape.sample(STORED_MULTIPLE * points), name, self.network.spec)
        return ReadShape(shape, cloud._replace(points=cloud.points[:, :points]))

    def stacked(self, shapes: Sequence[ReadShape]) -> Tensor:
        """Put shapes together as the network's input [N,D,1,P]."""
        spec = self.network.spec
        points = np.array([cloud.points for _, cloud in shapes], np.float32)
        return torch.from_numpy(points).view(len(shapes), spec.channels, *spec.size).to(self.device)

    def answers(
        self, shapes: Sequence[ReadShape], outputs: dict[str, Tensor]
    ) -> list[ShapePrediction]:
        """Put the network's `outputs` in the terms of each shape's own points and coordinates."""
        from scipy.spatial import KDTree

        answers = []
        for number, (shape, cloud) in enumerate(shapes):
            found = {name: output[number].numpy() for name, output in outputs.items()}
            # Each point gets the part of the nearest one that the network saw.
            _, nearest = KDTree(cloud.points.T).query((shape.points - cloud.centre) * cloud.scale)
            linear = cloud.scale * found["rotation"].astype(np.float64)
            pose = np.eye(len(linear) + 1)
            pose[:-1] = np.column_stack([linear, found["translation"] - linear @ cloud.centre])
            label = self.classes[found["scores"].argmax()] if "scores" in found else None
            parts = found["attention"].argmax(1)[nearest]
            answers.append(ShapePrediction(parts, pose, found["features"], label))
        return answers

    def _each(self, shapes: Any) -> Iterator[ReadShape]:
        """Read each shape in what the user passed, which may be one shape or many."""
        if isinstance(shapes, Tensor):
            shapes = shapes.detach().cpu().numpy()
        is_one = isinstance(shapes, str | os.PathLike) or not isinstance(shapes, Iterable)
        if isinstance(shapes, np.ndarray) and shapes.dtype.kind not in "USO":
            is_one = is_one_shape(shapes)
        for number, shape in enumerate([shapes] if is_one else shapes):
            if isinstance(shape, str | os.PathLike):
                yield self.read(Path(shape), str(shape))
            else:
                array = shape.detach().cpu() if isinstance(shape, Tensor) else shape
                yield self.read(np.asarray(array), f"Shape {number}")


def refuse_image_options(invert: bool, drawing: bool) -> None:
    if invert or drawing:
        raise UserError("--invert and --drawing are for images, and this model takes shapes.")

"""affNIST (Tieleman): its original test files, and a stand-in generated from MNIST."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.download import Remote, find_local, obtain
from capsctl.data.draws import uniform
from capsctl.data.geometry import linear_maps, pixel_centres, warp
from capsctl.data.sources import arrays, mnist
from capsctl.data.sources.arrays import REPLACE, Labelled
from capsctl.data.sources.multimnist import place
from capsctl.data.sources.source import Source
from capsctl.data.split import Scene, Split
from capsctl.errors import UserError
from capsctl.files import check_unpacked_size, reading

SIDE = 40
BATCHES = 32
_REMOTE = Remote(
    "test.mat.zip", ("https://www.cs.toronto.edu/~tijmen/affNIST/32x/transformed/",), None
)
_STAND_IN = " Or use the stand-in made from MNIST: data.name=affnist-generated."


class Translated(Scene):
    """Puts a digit anywhere on the 40x40 canvas, otherwise unchanged. The models train on this."""

    def forward(self, images: Tensor, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        margin = (SIDE - images.shape[-1]) // 2
        return place(images, uniform(keys, 2, "placement"), margin)[:, None], labels[:, None]


class Transformed(Scene):
    """Makes the stand-in for affNIST's test images, by a random affine map of each digit.

    It rotates within 20 degrees, shears within 0.2, scales each axis by 0.8 to 1.2, and then takes
    any translation that keeps the ink on the canvas.
    """

    def forward(self, images: Tensor, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        draws = uniform(keys, 6, "affnist")
        angle, shear, scale_x, scale_y = 2 * draws[:4] - 1
        maps = linear_maps(20 * angle, 0.2 * shear, 1 + 0.2 * scale_x, 1 + 0.2 * scale_y)
        x, y = pixel_centres((images.shape[2], images.shape[3]), images.device)
        moved = maps[:, :, 0, None, None] * x + maps[:, :, 1, None, None] * y  # [B,2,H,W]
        ink = images > 0
        lowest = torch.where(ink, moved, SIDE).amin((2, 3))  # [B,2]: the ink's bounding box
        highest = torch.where(ink, moved, -SIDE).amax((2, 3))
        reach = (SIDE - 1) / 2 - 1  # less a pixel, for the blur of resampling
        shifts = torch.lerp(-reach - lowest, reach - highest, draws[4:].T)
        warped = warp(images.float(), maps, shifts, (SIDE, SIDE)).round().to(torch.uint8)
        return warped[:, None], labels[:, None]


def _parse(data: bytes, path: Path) -> Labelled:
    """Read the images and labels from the bytes of one MATLAB file."""
    from scipy.io import loadmat

    with reading(path, "an affNIST file", REPLACE):
        content = loadmat(io.BytesIO(data))
        if "affNISTdata" not in content:
            raise ValueError("it lacks the structure affNISTdata")
        record = content["affNISTdata"][0, 0]
        images, labels = record["image"].T, record["label_int"].ravel()
    arrays.check_shape(images, (SIDE * SIDE,), path, "40x40 images")
    return arrays.checked(images.reshape(-1, 1, SIDE, SIDE), labels, 10, path, path)


def _files(path: Path) -> Iterator[tuple[Path, bytes]]:
    """Give the name and bytes of `test.mat`, or of each of `1.mat` to `32.mat`, zipped or not."""
    numbered = [f"{number}.mat" for number in range(1, BATCHES + 1)]
    if path.suffix != ".zip":
        files = [path / name for name in numbered] if path.is_dir() else [path]
        for file in files:
            with reading(file, "an affNIST file", REPLACE):
                yield file, file.read_bytes()
        return
    with reading(path, "a ZIP archive", REPLACE), zipfile.ZipFile(path) as archive:
        check_unpacked_size(archive, path)
        members = {name.rpartition("/")[2]: name for name in archive.namelist()}
        wanted = ["test.mat"] if path.name == _REMOTE.name else numbered
        for name in wanted:
            if name not in members:
                raise UserError(f"{path} has no {name}. {REPLACE}")
            yield path / name, archive.read(members[name])


def load_original(config: DataConfig) -> dict[str, Labelled]:
    """Load MNIST to train on, and affNIST's own files to test on."""
    names = ("test.mat", _REMOTE.name, "test_batches", "test_batches.zip")
    path = find_local(config, "affNIST", *names)
    if path is None:
        (path,) = obtain(config, "affNIST", [_REMOTE], _STAND_IN)
    parts = [_parse(data, file) for file, data in _files(path)]
    test = Labelled(*(np.concatenate(column) for column in zip(*parts, strict=True)))
    return mnist.load_with_familiar(config) | {"test": test}


def original_scene(name: str, split: Split, config: DataConfig) -> Scene:
    """Leave affNIST's test images as they are, and translate the digits of any other split."""
    return Scene() if name == "test" else Translated()


def generated_scene(name: str, split: Split, config: DataConfig) -> Scene:
    """Transform the test digits, and only translate those of any other split."""
    return Transformed() if name == "test" else Translated()


ORIGINAL = Source(load_original, mnist.DIGITS, (1, SIDE, SIDE), original_scene)
GENERATED = Source(
    mnist.load_with_familiar, mnist.DIGITS, (1, SIDE, SIDE), generated_scene, generated_test=True
)

"""How well and how fast copies are found, in a data set as it is and among planted copies.

python benchmarks/look_alikes.py data.name=mnist
python benchmarks/look_alikes.py data.path=photos/
"""

import io
import sys
import time
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps

from capsctl.config.data import DataConfig
from capsctl.data.loading import load_dataset
from capsctl.data.own.look_alikes import find_look_alikes

COPIES = 200  # of each kind


def compressed(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "mirrored": ImageOps.mirror,
    "JPEG 60": lambda image: compressed(image, 60),
    "JPEG 30": lambda image: compressed(image, 30),
    "twice the size": lambda image: ImageOps.scale(image, 2),
    "half the size": lambda image: ImageOps.scale(image, 0.5),
    "mirrored, 3/4 the size, JPEG 75": lambda image: compressed(
        ImageOps.scale(ImageOps.mirror(image), 0.75), 75
    ),
    "3/2 the size, by nearest pixel": lambda image: ImageOps.scale(
        image, 1.5, Image.Resampling.NEAREST
    ),
}


def distinct_images(config: DataConfig) -> np.ndarray:
    """Give the images of all splits as [N,C,H,W], with one of each set of identical ones."""
    splits = load_dataset(config, seed=0).splits.values()
    images = (image for split in splits for image in split.images[split.rows].numpy())
    return np.stack(list({image.tobytes(): image for image in images}.values()))


def changed(planes: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    """Change [C,H,W], and bring it back to its size as the loader would."""
    image = Image.fromarray(planes.transpose(1, 2, 0).squeeze())
    copy = change(image).resize(image.size, Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(copy)).transpose(2, 0, 1)


def main(settings: list[str]) -> None:
    images = distinct_images(
        DataConfig(**dict(s.removeprefix("data.").split("=") for s in settings))
    )
    count = len(images)
    started = time.process_time()
    pairs = find_look_alikes(images, list(range(count)))
    print(f"{count:,} images: {len(pairs)} pairs, in {time.process_time() - started:.1f} CPU s")

    each = min(COPIES, count // len(CHANGES))
    originals = np.random.default_rng(0).permutation(count)[: each * len(CHANGES)].tolist()
    kinds = [kind for kind in CHANGES for _ in range(each)]
    copies = [
        changed(images[row], CHANGES[kind]) for row, kind in zip(originals, kinds, strict=True)
    ]
    planted = np.concatenate([images, np.stack(copies)])
    found = {pair[:2] for pair in find_look_alikes(planted, list(range(len(planted))))}
    missed = [kinds[n] for n, row in enumerate(originals) if (row, count + n) not in found]
    for kind in CHANGES:
        print(f"  {kind}: {missed.count(kind)} of {each} missed")


if __name__ == "__main__":
    main(sys.argv[1:])

"""The Python API: a trained run as an object that takes images."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsctl.data.geometry import centre_crop
from capsctl.data.images import ImageFormat
from capsctl.errors import UserError
from capsctl.models import Network, Output
from capsctl.run.trained import TrainedRun, open_run
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

T = TypeVar("T")
OneImage = str | os.PathLike[str] | Image.Image
Images = Tensor | OneImage | Iterable[OneImage]


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float  # the class capsule's length: from 0 to 1, but not a probability
    index: int  # of the label in `Classifier.classes`


class Classifier:
    """Images are paths, PIL images, or a float tensor [N,C,H,W] in [0, 1]."""

    def __init__(self, run: TrainedRun) -> None:
        self.network: Network = run.network
        self.classes: list[str] = list(run.network.spec.classes)
        self.device = run.runtime.device
        self.image_format = ImageFormat.of(run.config.data, run.network.spec)
        self.batch_size = default_batch_size(run.config)
        self._warned = False

    def predict(self, images: Images, *, invert: bool = False) -> list[Prediction]:
        """The best class of each image."""
        scores, indices = self.scores(images, invert=invert).max(1)
        pairs = zip(scores.tolist(), indices.tolist(), strict=True)
        return [Prediction(self.classes[index], score, index) for score, index in pairs]

    def scores(self, images: Images, *, invert: bool = False) -> Tensor:
        """Every class's score, [N,J]."""
        scores = [output.scores.cpu() for output in self._outputs(images, invert)]
        return torch.cat(scores) if scores else torch.empty(0, len(self.classes))

    def capsules(self, images: Images, *, invert: bool = False) -> Tensor:
        """Every class's capsule, [N,J,E]."""
        self.require_capsules()
        found = [o.capsules.cpu() for o in self._outputs(images, invert) if o.capsules is not None]
        empty = torch.empty(0, len(self.classes), self.network.encoder.class_dim)
        return torch.cat(found) if found else empty

    def require_capsules(self) -> None:
        if not self.network.config.has_capsules:
            raise UserError("This model has a plain head, so it has no capsules.")

    def prepare(self, images: Images, *, invert: bool = False) -> Tensor:
        """What the network sees: [N,C,H,W] in [0, 1], resized and cropped as in evaluation."""
        if isinstance(images, Tensor):
            pixels = self._fit_tensor(images)
        else:
            stored = [self.image_format.pixels(source) for source in _sources(images)]
            pixels = torch.from_numpy(np.stack(stored)) / 255
        return self.finish(pixels, invert)

    def finish(self, pixels: Tensor, invert: bool) -> Tensor:
        """The last of `prepare`, for images [N,C,H,W] that already have the stored size."""
        pixels = centre_crop(1 - pixels if invert else pixels, self.network.spec.size)
        self._warn_if_unfamiliar(pixels, invert)
        return pixels.to(self.device)

    def _outputs(self, images: Images, invert: bool) -> Iterator[Output]:
        batches: Iterable[Images]
        if isinstance(images, Tensor):
            _check_tensor(images)
            batches = images.split(self.batch_size) if len(images) else ()
        else:
            batches = in_batches(_sources(images), self.batch_size)
        for batch in batches:
            with torch.no_grad():
                output = self.network.classify(self.prepare(batch, invert=invert))
            yield output

    def _fit_tensor(self, images: Tensor) -> Tensor:
        spec = self.network.spec
        _check_tensor(images)
        if images.shape[1] == spec.channels and images.shape[2:] in (spec.size, spec.stored_size):
            return images.float()
        if images.shape[1] not in (1, 3):
            raise UserError(f"This model takes [N,{spec.channels},H,W], not {list(images.shape)}.")
        arrays = (images * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
        stored = [self.image_format.pixels(Image.fromarray(array)) for array in arrays]
        return torch.from_numpy(np.stack(stored)) / 255

    def _warn_if_unfamiliar(self, pixels: Tensor, inverted: bool) -> None:
        """Judged by mean brightness, in standard deviations of the training images'."""
        spec = self.network.spec
        usual, spread = sum(spec.mean) / spec.channels, max(spec.brightness_std, 0.03)
        brightness = pixels.mean((1, 2, 3))
        far = (brightness - usual).abs() > 5 * spread
        if self._warned or not far.any():
            return
        self._warned = True
        seen = float(brightness[far].median())
        facts = f"mean brightness {seen:.2f}, against {usual:.2f} in training"
        if abs(1 - seen - usual) < abs(seen - usual) / 2:
            advice = "Leave out --invert" if inverted else "Try --invert"
            log.warning(f"Some of the input looks inverted ({facts}). {advice}.")
        else:
            log.warning(
                f"Some of the input is far from the training data ({facts}). See --preview."
            )


def load(run: str | os.PathLike[str], device: str | None = None) -> Classifier:
    """A run folder or a checkpoint file, on `device`, or on the GPU if there is one."""
    # A library leaves the process's threads and algorithms as its caller set them.
    settings = ["runtime.threads=null", "runtime.deterministic=false"]
    return Classifier(open_run(Path(run), [*settings, f"runtime.device={device or 'auto'}"]))


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def _sources(images: OneImage | Iterable[OneImage]) -> Iterator[Path | Image.Image]:
    for image in [images] if isinstance(images, str | os.PathLike | Image.Image) else images:
        if not isinstance(image, str | os.PathLike | Image.Image):
            raise UserError(
                f"Expected paths, PIL images or one tensor, not {type(image).__name__}."
            )
        yield image if isinstance(image, Image.Image) else Path(image)


def _check_tensor(images: Tensor) -> None:
    if images.dim() != 4 or not images.is_floating_point():
        raise UserError(
            f"Expected a float tensor [N,C,H,W], not {images.dtype} {list(images.shape)}."
        )
    if not ((images >= -1e-3) & (images <= 1 + 1e-3)).all():
        raise UserError("Expected pixels in [0, 1]. The model does its own standardisation.")

"""A trained run as an object that takes images."""

import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsctl.data.geometry import centre_crop
from capsctl.data.image_readers import Source, Values, with_alpha
from capsctl.data.images import ImageFormat
from capsctl.errors import UserError
from capsctl.models import Network, Output
from capsctl.models.scae import SCAE
from capsctl.run.trained import TrainedRun
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

T = TypeVar("T")
OneImage = str | os.PathLike[str] | Image.Image | Values
Images = Tensor | np.ndarray | OneImage | Iterable[OneImage | np.ndarray]


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float  # the class capsule's length: from 0 to 1, but not a probability
    index: int  # of the label in `Classifier.classes`
    labels: list[str] = field(
        default_factory=list, hash=False
    )  # of a multi-label model: all that it finds
    probability: float = field(default=math.nan, compare=False)  # of `label`


class Classifier:
    """Images are paths, PIL images, uint8 NumPy arrays, or a float tensor [N,C,H,W] in [0, 1].

    `invert` swaps dark and light. `drawing` prepares a drawn character as MNIST's were.
    """

    def __init__(self, run: TrainedRun) -> None:
        run.network.require_images()
        self.network: Network = run.network
        self.classes: list[str] = list(run.network.spec.classes)
        self.task = run.task
        self.device = run.runtime.device
        self.image_format = ImageFormat.of(run.config.data, run.network.spec)
        self.batch_size = default_batch_size(run.config)
        self._warned = False

    def predict(
        self, images: Images, *, invert: bool = False, drawing: bool = False
    ) -> list[Prediction]:
        """The best class of each image."""
        scores = self.scores(images, invert=invert, drawing=drawing)
        values, indices = (column.tolist() for column in scores.max(1))
        chances = self.task.probabilities(scores).amax(1).tolist()
        rows = zip(values, indices, self.labels_of(scores), chances, strict=True)
        return [
            Prediction(self.classes[index], score, index, labels, chance)
            for score, index, labels, chance in rows
        ]

    def labels_of(self, scores: Tensor) -> list[list[str]]:
        """Those above their thresholds, the best first. Empty unless the model is multi-label."""
        if not self.network.spec.multi_label:
            return [[] for _ in scores]
        return [[self.classes[j] for j in row] for row in self.task.answers(scores)]

    def scores(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Every class's score, [N,J]."""
        scores = [output.scores.cpu() for output in self._outputs(images, invert, drawing)]
        return torch.cat(scores) if scores else torch.empty(0, len(self.classes))

    def probabilities(
        self, images: Images, *, invert: bool = False, drawing: bool = False
    ) -> Tensor:
        """Every class's, [N,J]. They are calibrated only if the run had validation data."""
        return self.task.probabilities(self.scores(images, invert=invert, drawing=drawing))

    def capsules(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Every class's capsule, [N,J,E]; or of an autoencoder, every object's features."""
        self.require_capsules()
        found = [
            o.capsules.cpu()
            for o in self._outputs(images, invert, drawing)
            if o.capsules is not None
        ]
        count = getattr(self.network.config.model, "objects", len(self.classes))
        return torch.cat(found) if found else torch.empty(0, count, self.network.encoder.class_dim)

    @torch.no_grad()
    def presences(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Of an autoencoder's objects, [N,objects]."""
        if not isinstance(model := self.network.encoder, SCAE):
            raise UserError("Only an autoencoder has objects. For the classes, use `scores`.")
        found = [model(batch).scores.cpu() for batch in self._batches(images, invert, drawing)]
        return torch.cat([torch.empty(0, model.config.objects), *found])

    @torch.no_grad()
    def reconstruct(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """[N,C,H,W] in [0, 1], from each image's predicted class, or an autoencoder's votes."""
        if isinstance(model := self.network.encoder, SCAE):
            parses = map(model.parse, self._batches(images, invert, drawing))
            drawn = [model.draw_votes(parse)[:, None].cpu() for parse in parses]
        else:
            self.network.require_decoder()
            outputs = self._outputs(images, invert, drawing)
            drawn = [self.task.draw(self.network, output).cpu() for output in outputs]
        return torch.cat(drawn).sum(1).clamp(max=1) if drawn else self.prepare([]).cpu()

    def require_capsules(self) -> None:
        if not (self.network.config.has_capsules or self.network.readout):
            raise UserError("This model has a plain head, so it has no capsules.")

    def prepare(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """What the network sees: [N,C,H,W] in [0, 1], resized and cropped as in evaluation."""
        if invert and drawing:
            raise UserError("A drawing's ink is found on any paper, so leave out `invert`.")
        if isinstance(images, Tensor):
            pixels = self._fit_tensor(images, drawing)
        else:
            pixels = self._stored(self._sources(images), drawing)
        return self.finish(pixels, invert)

    def pixels(self, source: Source, drawing: bool) -> np.ndarray:
        """One image at the stored size, uint8 [C,H,W]."""
        if not drawing:
            return self.image_format.pixels(source)
        from capsctl.data.drawing import drawn_pixels

        spec, data = self.network.spec, self.network.config.data
        # MultiMNIST and affNIST put MNIST's digits on a larger canvas, unscaled.
        side = 28 if data.has_canvas else min(spec.stored_size)
        pixels = drawn_pixels(source, self.image_format, max(1, round(side * 20 / 28)))
        return 255 - pixels if sum(spec.mean) / spec.channels > 0.5 else pixels

    def finish(self, pixels: Tensor, invert: bool) -> Tensor:
        """The last of `prepare`, for images [N,C,H,W] that already have the stored size."""
        pixels = centre_crop(1 - pixels if invert else pixels, self.network.spec.size)
        self._warn_if_unfamiliar(pixels, invert)
        return pixels.to(self.device)

    def _outputs(self, images: Images, invert: bool, drawing: bool) -> Iterator[Output]:
        return map(torch.no_grad()(self.network.classify), self._batches(images, invert, drawing))

    def _batches(self, images: Images, invert: bool, drawing: bool) -> Iterator[Tensor]:
        batches: Iterable[Any]
        if isinstance(images, Tensor):
            _check_tensor(images)
            batches = images.split(self.batch_size) if len(images) else ()
        else:
            batches = in_batches(self._sources(images), self.batch_size)
        for batch in batches:
            yield self.prepare(batch, invert=invert, drawing=drawing)

    def _fit_tensor(self, images: Tensor, drawing: bool) -> Tensor:
        spec = self.network.spec
        _check_tensor(images)
        fits = images.shape[1] == spec.channels and images.shape[2:] in (
            spec.size,
            spec.stored_size,
        )
        if fits and not drawing:
            return images.float()
        if images.shape[1] not in (1, 3):
            raise UserError(f"This model takes [N,{spec.channels},H,W], not {list(images.shape)}.")
        arrays = (images * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).cpu().numpy()
        return self._stored(map(Image.fromarray, arrays), drawing)

    def _stored(self, sources: Iterable[Source], drawing: bool) -> Tensor:
        stored = np.array([self.pixels(source, drawing) for source in sources], np.uint8)
        shape = (len(stored), self.image_format.channels, *self.image_format.size)
        return torch.from_numpy(stored).view(shape) / 255

    def _sources(self, images: Any) -> Iterator[Source]:
        if isinstance(images, np.ndarray) and images.dtype.kind in "US":
            images = images.ravel().tolist()
        is_one = isinstance(images, str | os.PathLike | Image.Image)
        if isinstance(images, np.ndarray):  # [H,W] or [H,W,C], but no stack of grey images
            is_one = images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))
        for image in [images] if is_one or not isinstance(images, Iterable) else images:
            if isinstance(image, np.ndarray | Values):
                yield (
                    image if isinstance(image, Values) else _picture(image, self.image_format.deep)
                )
            elif isinstance(image, str | os.PathLike | Image.Image):
                yield image if isinstance(image, Image.Image) else Path(image)
            else:
                kinds = "paths, PIL images, uint8 arrays or one tensor"
                raise UserError(f"Expected {kinds}, not {type(image).__name__}.")

    def _warn_if_unfamiliar(self, pixels: Tensor, inverted: bool) -> None:
        """Judged by mean brightness, in standard deviations of the training images'."""
        spec = self.network.spec
        usual, spread = sum(spec.mean) / spec.channels, max(spec.brightness_std, 0.03)
        brightness = pixels.mean((1, 2, 3))
        # Far in log odds too, as the brightness of dark images has a long tail: bold digits.
        odds = (brightness.logit(0.01) - torch.tensor(usual).logit(0.01)) * usual * (1 - usual)
        far = torch.minimum((brightness - usual).abs(), odds.abs()) > 5 * spread
        if self._warned or not far.any():
            return
        self._warned = True
        seen = float(brightness[far].median())
        facts = f"mean brightness {seen:.2f}, against {usual:.2f} in training"
        if abs(1 - seen - usual) < abs(seen - usual) / 2:
            advice = "Leave out --invert" if inverted else "Try --invert, or --drawing"
            log.warning(f"Some of the input looks inverted ({facts}). {advice}.")
        else:
            log.warning(
                f"Some of the input is far from the training data ({facts}). See --preview."
            )


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def _picture(array: np.ndarray, deep: bool) -> Values:
    """A model that was trained on `deep` values knows their range, so it takes them too."""
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    is_known = array.dtype == np.uint8 or (deep and array.dtype.kind in "buif")
    if not is_known or array.shape[2:] not in ((), (1,), (3,), (4,)) or array.ndim < 2:
        raise UserError(
            f"Expected uint8 images [H,W], [H,W,C] or [C,H,W], not {array.dtype} "
            f"{list(array.shape)}. Give floats in [0, 1] as one tensor [N,C,H,W]."
        )
    return with_alpha(array) if array.shape[2:] == (4,) else Values(np.atleast_3d(array))


def _check_tensor(images: Tensor) -> None:
    if images.dim() != 4 or not images.is_floating_point():
        raise UserError(
            f"Expected a float tensor [N,C,H,W], not {images.dtype} {list(images.shape)}."
        )
    if not ((images >= -1e-3) & (images <= 1 + 1e-3)).all():
        raise UserError("Expected pixels in [0, 1]. The model does its own standardisation.")

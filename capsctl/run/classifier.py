"""A trained run as an object that takes images."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsctl.analysis.familiarity import Familiar, watching
from capsctl.data.geometry import centre_crop
from capsctl.data.image_readers import Embedded, Source, Values
from capsctl.data.images import ImageFormat
from capsctl.data.kinds import kind_of
from capsctl.data.readers.values import with_alpha
from capsctl.errors import UserError
from capsctl.models import Network
from capsctl.run.trained import TrainedRun
from capsctl.tasks import Prediction
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

T = TypeVar("T")
OneImage = str | os.PathLike[str] | Image.Image | Values | Embedded
Images = Tensor | np.ndarray | OneImage | Iterable[OneImage | np.ndarray]


_WHY_NO_OUTPUT = {
    "capsules": "This model has a plain head, so it has no capsules.",
    "presences": "Only an autoencoder has objects. For the classes, use `scores`.",
    "unfamiliarity": "This run has no record of what its training data is like. Train it again.",
}


class Classifier:
    """Runs a trained model on images.

    Images are paths, PIL images, uint8 NumPy arrays, or a float tensor [N,C,H,W] in [0, 1].
    A model of bands takes arrays and tensors with all the bands, in the units of its files.
    `invert` swaps dark and light. `drawing` prepares a drawn character as MNIST's were.
    """

    def __init__(self, run: TrainedRun) -> None:
        kind_of(run.network.spec).require_files()
        self.network: Network = run.network
        self.classes: list[str] = list(run.network.spec.classes)
        self.task = run.task
        self.familiar = Familiar.stored_in(run.checkpoint.familiar)
        self.device = run.runtime.device
        self.batch_size = default_batch_size(run.config)
        self._warned = False

    @cached_property
    def image_format(self) -> ImageFormat:
        """Give what reads an image as the run read its own."""
        return kind_of(self.network.spec).reader(self.network.config.data)

    def predict(
        self, images: Images, *, invert: bool = False, drawing: bool = False
    ) -> list[Prediction]:
        """Give the model's answer for each image."""
        batches = self._answers(images, invert, drawing)
        return [answer for outputs in batches for answer in self.task.predictions(outputs)]

    def scores(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Give every class's score, [N,J]."""
        return self._output("scores", images, invert, drawing)

    def probabilities(
        self, images: Images, *, invert: bool = False, drawing: bool = False
    ) -> Tensor:
        """Give every class's probability, [N,J], calibrated if the run had validation data."""
        return self._output("probabilities", images, invert, drawing)

    def values(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Give a regression's predictions, [N,targets], in the targets' own units."""
        return self._output("values", images, invert, drawing)

    def capsules(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Give every class's capsule, [N,J,E]; or of an autoencoder, every object's features."""
        return self._output("capsules", images, invert, drawing)

    def presences(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Give the presence of each of an autoencoder's objects, [N,objects]."""
        return self._output("presences", images, invert, drawing)

    def unfamiliarity(
        self, images: Images, *, invert: bool = False, drawing: bool = False
    ) -> Tensor:
        """Give each image's distance [N] from the training data. Above 1, `predict` flags it."""
        return self._output("unfamiliarity", images, invert, drawing)

    @torch.no_grad()
    def reconstruct(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Give the model's own picture of each image, [N,C,H,W] in [0, 1]."""
        batches = self._batches(images, invert, drawing)
        drawn = [self.task.reconstruct(self.network, batch).cpu() for batch in batches]
        return torch.cat(drawn) if drawn else self.prepare([]).cpu()

    @torch.no_grad()
    def outputs_of(self, prepared: Tensor) -> dict[str, Tensor]:
        """Run the network once on what `prepare` gave, and bring its outputs to the CPU."""
        with watching(self.network.encoder, len(prepared)) as features:
            outputs = self.task.outputs(self.network, prepared)
        if self.familiar is not None:
            outputs["unfamiliarity"] = self.familiar.distance(features.vectors())
        return {name: output.cpu() for name, output in outputs.items()}

    def require_output(self, name: str) -> Tensor:
        """Refuse a model that lacks this output. Otherwise, give it for no images at all."""
        blank = kind_of(self.network.spec).example(1, self.device)
        return _named(self.outputs_of(blank), name)[:0]

    def _answers(self, images: Images, invert: bool, drawing: bool) -> Iterator[dict[str, Tensor]]:
        """Give the outputs batch by batch, with a row for each image."""
        return map(self.outputs_of, self._batches(images, invert, drawing))

    def _output(self, name: str, images: Images, invert: bool, drawing: bool) -> Tensor:
        """Compute one named output for all the images, a batch at a time."""
        batches = self._answers(images, invert, drawing)
        found = [_named(outputs, name) for outputs in batches]
        return torch.cat(found) if found else self.require_output(name)

    def prepare(self, images: Images, *, invert: bool = False, drawing: bool = False) -> Tensor:
        """Give what the network sees: [N,C,H,W] in [0, 1], resized and cropped as in evaluation."""
        if invert and drawing:
            raise UserError("A drawing's ink is found on any paper, so leave out `invert`.")
        images = self._as_sources(images)
        if isinstance(images, Tensor):
            pixels = self._fit_tensor(images, drawing)
        else:
            pixels = self._stored(self._sources(images), drawing)
        return self.finish(pixels, invert)

    def pixels(self, source: Source, drawing: bool) -> np.ndarray:
        """Read one image at the stored size, uint8 [C,H,W]."""
        if not drawing:
            return self.image_format.pixels(source)
        from capsctl.data.drawing import drawn_pixels

        spec, data = self.network.spec, self.network.config.data
        # MultiMNIST and affNIST put MNIST's digits on a larger canvas, unscaled.
        side = 28 if data.has_canvas else min(spec.stored_size)
        pixels = drawn_pixels(source, self.image_format, max(1, round(side * 20 / 28)))
        return 255 - pixels if sum(spec.mean) / spec.channels > 0.5 else pixels

    def finish(self, pixels: Tensor, invert: bool) -> Tensor:
        """Do the last part of `prepare`, for images [N,C,H,W] that have the stored size."""
        pixels = centre_crop(1 - pixels if invert else pixels, self.network.spec.size)
        self._warn_if_unfamiliar(pixels, invert)
        return pixels.to(self.device)

    def _batches(self, images: Images, invert: bool, drawing: bool) -> Iterator[Tensor]:
        """Yield the images in batches, prepared as the network takes them."""
        batches: Iterable[Any]
        images = self._as_sources(images)
        if isinstance(images, Tensor):
            check_tensor(images)
            batches = images.split(self.batch_size) if len(images) else ()
        else:
            batches = in_batches(self._sources(images), self.batch_size)
        for batch in batches:
            yield self.prepare(batch, invert=invert, drawing=drawing)

    def _as_sources(self, images: Images) -> Images:
        return kind_of(self.network.spec).as_sources(images, self.network.config.data)

    def _fit_tensor(self, images: Tensor, drawing: bool) -> Tensor:
        """Pass on images [N,C,H,W] that the model takes, and read any others as files are read."""
        spec = self.network.spec
        check_tensor(images)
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
        """Read images as training stored them, into floats [N,C,H,W] in [0, 1]."""
        stored = np.array(
            [self.pixels(source, drawing) for source in sources], self.image_format.dtype
        )
        shape = (len(stored), self.image_format.channels, *self.image_format.size)
        return torch.from_numpy(stored).view(shape) / 255

    def _sources(self, images: Any) -> Iterator[Source]:
        """Give each image in what the user passed, which may be one image or many."""
        if isinstance(images, np.ndarray) and images.dtype.kind in "US":
            images = images.ravel().tolist()
        is_one = isinstance(images, str | os.PathLike | Image.Image)
        if isinstance(images, np.ndarray):  # [H,W] or [H,W,C], but no stack of grey images
            is_one = images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))
        for image in [images] if is_one or not isinstance(images, Iterable) else images:
            if isinstance(image, Image.Image | Values | Embedded):
                yield image
            elif isinstance(image, np.ndarray):
                yield _picture(image, self.image_format.deep)
            elif isinstance(image, str | os.PathLike):
                yield Path(image)
            else:
                kinds = "paths, PIL images, uint8 arrays or one tensor"
                raise UserError(f"Expected {kinds}, not {type(image).__name__}.")

    def _warn_if_unfamiliar(self, pixels: Tensor, inverted: bool) -> None:
        """Warn, once, if some images' mean brightness is far from the training images'."""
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


def _named(outputs: dict[str, Tensor], name: str) -> Tensor:
    """Pick an output by its name, or say why this model has none."""
    if name not in outputs:
        usual = f"This model gives no {name}, only {' and '.join(outputs)}."
        raise UserError(_WHY_NO_OUTPUT.get(name, usual))
    return outputs[name]


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Cut a stream into lists of `size`, of which the last may be shorter."""
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


def _picture(array: np.ndarray, deep: bool) -> Values:
    """Check one image's array. Only a model trained on `deep` values takes other than uint8."""
    if array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    is_known = array.dtype == np.uint8 or (deep and array.dtype.kind in "buif")
    if not is_known or array.shape[2:] not in ((), (1,), (3,), (4,)) or array.ndim < 2:
        raise UserError(
            f"Expected uint8 images [H,W], [H,W,C] or [C,H,W], not {array.dtype} "
            f"{list(array.shape)}. Give floats in [0, 1] as one tensor [N,C,H,W]."
        )
    return with_alpha(array) if array.shape[2:] == (4,) else Values(np.atleast_3d(array))


def check_tensor(images: Tensor) -> None:
    """Refuse a tensor that is not a batch [N,C,H,W] of floats in [0, 1]."""
    if images.dim() != 4 or not images.is_floating_point():
        raise UserError(
            f"Expected a float tensor [N,C,H,W], not {images.dtype} {list(images.shape)}."
        )
    if not ((images >= -1e-3) & (images <= 1 + 1e-3)).all():
        raise UserError("Expected pixels in [0, 1]. The model does its own standardisation.")

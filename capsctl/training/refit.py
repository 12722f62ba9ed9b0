"""Fitting a new decoder to a trained network, whose predictions it cannot change.

n images, J classes of E dimensions, K objects in an image.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.data.batches import Batch, Sampler, plain_batches, training_batch
from capsctl.data.holdout import limited
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.nn.decoders import resize_to
from capsctl.nn.refitted import RefittedDecoder
from capsctl.progress import track
from capsctl.tasks.scoring import default_batch_size

_IMAGES_A_STEP = 16  # so that each is seen 8 times
_FEWEST_IMAGES = 4000  # a smaller set is made up to this with augmented copies
_BATCH_SIZE = 128
_PEAK_LEARNING_RATE = 4e-3
_NOISE = 0.15  # in standard deviations: it keeps the pictures smooth between the images seen


def _batches(network: Network, split: Split, wanted: int) -> Iterator[Batch]:
    """Give plain training images, and then augmented copies if there are few."""
    config, spec = network.config, network.spec
    size = default_batch_size(config)
    yield from plain_batches(limited(split, wanted, config.seed), spec, size)
    if config.model.is_staged:  # copies would cost more than all of its training
        return
    sampler, count = Sampler(split, size, config.seed), len(split)
    augment = config.data.augment.model_copy(update={"erase": 0})
    for step in itertools.count():
        if count >= min(wanted, _FEWEST_IMAGES):
            return
        batch = training_batch(split, *sampler(step), augment, spec)
        count += len(batch.images)
        yield batch


class _Examples(NamedTuple):
    """The objects that a decoder is fitted to. Only the capsules that it sees are kept."""

    masks: Tensor  # [n*K,J]: the capsules that each object is drawn from
    vectors: Tensor  # [masks.sum(),E]: those capsules, object by object
    pixels: Tensor  # [n*K,C,H,W]


@torch.no_grad()
def _examples(network: Network, split: Split, wanted: int, size: tuple[int, int]) -> _Examples:
    """Run the network on about `wanted` images, and shrink them to the `size` that is drawn."""
    task, rows = network.task, []
    for batch in _batches(network, split, wanted):
        objects = batch.parts.shape[1]
        capsules = network(batch.images).capsules.repeat_interleave(objects, 0)  # [B*K,J,E]
        masks = task.decoder_mask(batch.targets).flatten(0, 1)
        parts = network.drawing_scale.to_drawn(batch.parts)
        pixels = resize_to(parts.flatten(0, 1), size, antialias=True)
        rows.append((masks, capsules[masks], pixels.half()))
    return _Examples(*(torch.cat(column) for column in zip(*rows, strict=True)))


def _fit(decoder: RefittedDecoder, examples: _Examples, steps: int) -> None:
    """Train the decoder on random batches, with a learning rate that rises and then falls."""
    masks, vectors, pixels = examples
    counts = masks.sum(1)
    starts = counts.cumsum(0) - counts  # of each object's capsules in `vectors`
    vectors = F.pad(vectors, (0, 0, 0, 1))  # the last row stands in for every masked capsule
    optimizer = torch.optim.Adam(decoder.parameters(), fused=True)
    with track("Refitting the decoder", steps) as advance:
        for step in range(steps):
            rising = (step + 1) / (0.1 * steps)
            falling = (1 - step / steps) / 0.9
            optimizer.param_groups[0]["lr"] = _PEAK_LEARNING_RATE * min(rising, falling, 1)
            chosen = torch.randint(len(pixels), (_BATCH_SIZE,)).to(masks.device)
            noise = torch.randn(_BATCH_SIZE, 1, vectors.shape[1]).to(masks.device)
            mask = masks[chosen]  # [B,J]
            rows = (starts[chosen, None] + mask.cumsum(1) - 1).where(mask, -1)  # [B,J]
            drawn = decoder.draw(decoder.axes(vectors[rows]) + _NOISE * noise, mask)
            loss = (drawn - pixels[chosen]).square().sum() / _BATCH_SIZE
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            advance(1)


def refit_decoder(network: Network, split: Split, steps: int) -> RefittedDecoder:
    """Fit a new decoder on the images of `split`. The same network and seed give the same one."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(network.config.seed)
        decoder = network.new_refitted()
        wanted = max(_IMAGES_A_STEP * steps, _BATCH_SIZE)
        examples = _examples(network, split, wanted, decoder.shape[1:])
        owners = examples.masks.nonzero()[:, 1]  # which capsule each vector is
        for number in range(examples.masks.shape[1]):
            decoder.axes.measure(number, examples.vectors[owners == number])
        decoder.to(examples.masks.device)
        _fit(decoder, examples, steps)
    return decoder.eval().requires_grad_(False)

"""Fitting a new decoder to a trained network, whose predictions it cannot change.

n images, J classes of E dimensions, K objects in an image.
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from capsctl.data.batches import Batch, Sampler, plain_batches, training_batch
from capsctl.data.holdout import limited
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.nn.decoders import resize_to
from capsctl.nn.refitted import RefittedDecoder
from capsctl.progress import track
from capsctl.tasks import task_for
from capsctl.tasks.scoring import default_batch_size

_IMAGES_A_STEP = 16  # so that each is seen 8 times
_FEWEST_IMAGES = 4000  # a smaller set is made up to this with augmented copies
_BATCH_SIZE = 128
_RATE = 4e-3
_NOISE = 0.15  # in standard deviations: it keeps the pictures smooth between the images seen


def _batches(network: Network, split: Split, wanted: int) -> Iterator[Batch]:
    config, spec, size = network.config, network.spec, default_batch_size(network.config)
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


@torch.no_grad()
def _examples(
    network: Network, split: Split, wanted: int, size: tuple[int, int]
) -> tuple[Tensor, ...]:
    """For each object: its image's capsules [n*K,J,E], its classes [n*K,J], and its pixels."""
    task, rows = task_for(network.spec), []
    for batch in _batches(network, split, wanted):
        capsules = network(batch.images).capsules.repeat_interleave(batch.parts.shape[1], 0)
        pixels = resize_to(batch.parts.flatten(0, 1), size, antialias=True)
        rows.append((capsules, task.shown(batch.targets).flatten(0, 1), pixels.half()))
    return tuple(torch.cat(column) for column in zip(*rows, strict=True))


def _fit(
    decoder: RefittedDecoder, whitened: Tensor, shown: Tensor, pixels: Tensor, steps: int
) -> None:
    optimizer = torch.optim.Adam(decoder.parameters(), fused=True)
    with track("Refitting the decoder", steps) as advance:
        for step in range(steps):
            rising, falling = (step + 1) / (0.1 * steps), (1 - step / steps) / 0.9
            optimizer.param_groups[0]["lr"] = _RATE * min(rising, falling, 1)
            chosen = torch.randint(len(pixels), (_BATCH_SIZE,)).to(shown.device)
            noise = torch.randn(_BATCH_SIZE, 1, whitened.shape[2]).to(shown.device)
            drawn = decoder.draw(whitened[chosen] + _NOISE * noise, shown[chosen])
            optimizer.zero_grad()
            ((drawn - pixels[chosen]).square().sum() / _BATCH_SIZE).backward()
            optimizer.step()
            advance(1)


def refit_decoder(network: Network, split: Split, steps: int) -> RefittedDecoder:
    """On the training images in `split`. The same network and seed give the same decoder."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(network.config.seed)
        decoder = network.new_refitted()
        wanted = max(_IMAGES_A_STEP * steps, _BATCH_SIZE)
        capsules, shown, pixels = _examples(network, split, wanted, decoder.shape[1:])
        for number in range(shown.shape[1]):
            decoder.axes.measure(number, capsules[shown[:, number], number])
        decoder.to(capsules.device)
        _fit(decoder, decoder.axes(capsules), shown, pixels, steps)
    return decoder.eval().requires_grad_(False)

"""The right parts in the wrong places: images whose tiles are shuffled."""

from dataclasses import replace

import torch
from torch import Tensor

from capsctl.data.draws import uniform
from capsctl.data.sources.mnist import MNIST, load_with_familiar
from capsctl.data.split import Scene
from capsctl.errors import UserError


def scramble(images: Tensor, keys: Tensor, tiles: int) -> Tensor:
    """Cut images [B,C,H,W] into tiles x tiles pieces, and move every one.

    A remainder stays at the edge.
    """
    height, width = images.shape[2] // tiles, images.shape[3] // tiles
    if not height or not width:
        raise UserError(f"These images are too small for {tiles}x{tiles} tiles. Lower --tiles.")
    result = images.clone()
    grid = result[..., : tiles * height, : tiles * width]
    # This is a view [B,tiles,tiles,C,height,width], so writing to it changes `result`.
    grid = grid.unflatten(3, (tiles, width)).unflatten(2, (tiles, height)).permute(0, 2, 4, 1, 3, 5)
    # Each tile takes the place of the next in a random cycle, so that none stays where it was.
    cycle = uniform(keys, tiles * tiles, "scramble").T.argsort(1)
    sources = torch.empty_like(cycle).scatter_(1, cycle, cycle.roll(1, dims=1))
    rows = torch.arange(len(images), device=images.device)[:, None]
    grid.copy_(grid.flatten(1, 2)[rows, sources].unflatten(1, (tiles, tiles)))
    return result


class Quartered(Scene):
    """Shuffles the four quarters of each image."""

    def forward(self, images: Tensor, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        return scramble(images, keys, 2)[:, None], labels[:, None]


MNIST_SCRAMBLED = replace(
    MNIST,
    load=load_with_familiar,
    scene=lambda name, *_: Quartered() if name == "test" else Scene(),
    generated_test=True,
)

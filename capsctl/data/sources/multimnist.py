"""MultiMNIST: two overlapping digits of different classes, made on the fly and never stored."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.config.data import DataConfig
from capsctl.data.draws import below, uniform
from capsctl.data.geometry import crop_at
from capsctl.data.sources.mnist import DIGITS, MNIST, load_sample, load_with_familiar
from capsctl.data.sources.source import Source
from capsctl.data.split import Scene, Split
from capsctl.errors import UserError

SIDE = 36


def place(images: Tensor, draws: Tensor, margin: int, shift: int | None = None) -> Tensor:
    """Put images [B,C,H,W] on a canvas `margin` larger all round, up to `shift` off centre.

    `draws` [2,B] in [0, 1) choose the places.
    """
    shift = margin if shift is None else shift
    size = (images.shape[2] + 2 * margin, images.shape[3] + 2 * margin)
    top, left = below(draws, 2 * shift + 1)
    return crop_at(F.pad(images, (margin + shift,) * 4), top, left, size)


class Overlapped(Scene):
    """Gives each digit a partner of another class from the same split."""

    pool: Tensor  # the split's images, sorted by class
    pool_labels: Tensor
    counts: Tensor  # of each class
    starts: Tensor  # of each class in the pool

    def __init__(self, split: Split, shift: int) -> None:
        super().__init__()
        self.shift = shift
        labels, order = split.targets.sort(stable=True)
        counts = labels.bincount()
        if (counts > 0).sum() < 2:
            raise UserError("MultiMNIST needs digits of two classes. Raise data.train_limit.")
        self.register_buffer("pool", split.images[split.rows[order]])
        self.register_buffer("pool_labels", labels)
        self.register_buffer("counts", counts)
        self.register_buffer("starts", counts.cumsum(0) - counts)

    def forward(self, images: Tensor, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        draws = uniform(keys, 5, "multimnist")
        # Draw a place in the pool as if the digit's own class were not in it, then skip that.
        own_count = self.counts[labels]
        partner = below(draws[0], len(self.pool) - own_count)
        partner = torch.where(partner >= self.starts[labels], partner + own_count, partner)
        margin = (SIDE - images.shape[-1]) // 2
        first = place(images, draws[1:3], margin, self.shift)
        second = place(self.pool[partner], draws[3:], margin, self.shift)
        both = torch.stack([labels, self.pool_labels[partner]], dim=1)
        return torch.stack([first, second], dim=1), both


class Alone(Scene):
    """Places one digit on the canvas, as each digit of a pair is placed."""

    def __init__(self, shift: int) -> None:
        super().__init__()
        self.shift = shift

    def forward(self, images: Tensor, labels: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        margin = (SIDE - images.shape[-1]) // 2
        draws = uniform(keys, 2, "placement")
        return place(images, draws, margin, self.shift)[:, None], labels[:, None]


def novel_scene(name: str, split: Split, config: DataConfig) -> Scene:
    """Overlap digits only in the test split, so that training never sees a pair."""
    return scene(name, split, config) if name == "test" else Alone(config.digit_shift)


def scene(name: str, split: Split, config: DataConfig) -> Scene:
    """Overlap digits in every split."""
    return Overlapped(split, config.digit_shift)


MULTIMNIST = Source(MNIST.load, DIGITS, (1, SIDE, SIDE), scene, generated_test=True, objects=2)
MULTIMNIST_SAMPLE = replace(MULTIMNIST, load=load_sample)
MULTIMNIST_NOVEL = replace(MULTIMNIST, load=load_with_familiar, scene=novel_scene)

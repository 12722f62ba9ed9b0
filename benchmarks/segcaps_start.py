"""Why SegCaps starts slowly: python benchmarks/segcaps_start.py FOLDER [WORDS]

FOLDER has images/ and masks/, all RGB and of one size. This prints how much of the image reaches
each layer of a new network. It then trains a narrow network with one change at a time, or only
with the changes whose names have WORDS, and scores each on the first 60 images, which are held out.
"""

import math
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capsctl.config.segmenters import SegCapsConfig
from capsctl.data.spec import DataSpec
from capsctl.models.segcaps import SegCaps
from capsctl.nn import LocalCapsules

HELD_OUT, BATCH, CROP = 60, 8, 32


class Trial(NamedTuple):
    steps: int = 800
    lr: float = 2e-2
    iterations: int = 1
    cut: bool = False  # the last layer gets zeros in place of the capsule path
    rescaled: bool = False  # parents start as long as their children
    share_kernel: bool = True
    steep: bool = False  # a sigmoid stretches the lengths towards 0 and 1
    object_weight: float = 1


EARLY = Trial(steps=200, lr=3e-3, iterations=3)
TRIALS = {
    "early: as published": EARLY,
    "early: capsule path cut": EARLY._replace(cut=True),
    "early: uniform couplings": EARLY._replace(iterations=1),
    "early: objects weigh 6": EARLY._replace(object_weight=6),
    "later: as published": Trial(),
    "later: capsule path cut": Trial(cut=True),
    "later: rescaled": Trial(rescaled=True),
    "later: own kernels": Trial(share_kernel=False),
    "later: own kernels, rescaled": Trial(share_kernel=False, rescaled=True),
    "later: steep output": Trial(steep=True),
}


def read(folder: Path) -> tuple[Tensor, Tensor]:
    """Give standardised images [N,3,H,W], and their masks [N,H,W] of 0 and 1."""
    names = sorted(path.name for path in (folder / "images").iterdir())
    images, masks = (
        torch.tensor(np.stack([Image.open(folder / kind / name) for name in names])) / 255
        for kind in ("images", "masks")
    )
    images = images.permute(0, 3, 1, 2)
    std, mean = torch.std_mean(images, (1, 2, 3), keepdim=True)
    return (images - mean) / std, masks


def build(width: int, trial: Trial) -> SegCaps:
    """Make a new network with the trial's changes."""
    torch.manual_seed(0)
    config = SegCapsConfig(
        width=width, routing_iterations=trial.iterations, share_kernel=trial.share_kernel
    )
    shape = {"channels": 3, "stored_size": (CROP, CROP), "size": (CROP, CROP)}
    model = SegCaps(config, DataSpec(classes=("0", "1"), mean=(0,) * 3, std=(1,) * 3, **shape))
    if trial.rescaled:
        for layer in capsule_layers(model):
            _, parents, dim = layer.by_kernel
            gain = parents / math.sqrt(2 * layer.in_types * dim / layer.weight.shape[1])
            # A transposed convolution's window is three quarters zeros.
            layer.weight.detach().mul_(gain if type(layer) is LocalCapsules else 2 * gain)
    if trial.cut:
        model.from_half.register_forward_hook(lambda layer, inputs, output: 0 * output)
    return model


def capsule_layers(model: SegCaps) -> list[LocalCapsules]:
    return [layer for layer in model.modules() if isinstance(layer, LocalCapsules)]


@torch.no_grad()
def show_signal(images: Tensor) -> None:
    """Print each layer's mean length at the paper's width, and how it differs between images."""
    model, outputs = build(16, EARLY), []
    for layer in capsule_layers(model):
        layer.register_forward_hook(lambda layer, inputs, output: outputs.append(output))
    model(images[:4])
    for number, capsules in enumerate(outputs, start=2):
        length, signal = capsules.norm(dim=2).mean(), capsules.var(0).sum(1).mean().sqrt()
        print(f"layer {number:2}: length {length:.2f}, of which the image decides {signal:.0e}")


def held_out_iou(trial: Trial, images: Tensor, masks: Tensor) -> float:
    """Train at a quarter of the paper's width, and give the IoU of all held-out pixels."""
    model = build(4, trial)

    def chances(inputs: Tensor) -> Tensor:
        lengths = model(inputs).scores[:, 1]
        return (12 * (lengths - 0.5)).sigmoid() if trial.steep else lengths

    adam = torch.optim.Adam(model.parameters(), trial.lr)
    schedule = torch.optim.lr_scheduler.OneCycleLR(adam, trial.lr, trial.steps, pct_start=0.1)
    for _ in range(trial.steps):
        chosen = torch.randint(HELD_OUT, len(images), (BATCH,))
        top, left = torch.randint(min(masks.shape[1:]) - CROP + 1, (2,)).tolist()
        crops, truth = (
            t[chosen][..., top : top + CROP, left : left + CROP] for t in (images, masks)
        )
        loss = F.binary_cross_entropy(chances(crops), truth, 1 + (trial.object_weight - 1) * truth)
        adam.zero_grad()
        loss.backward()
        adam.step()
        schedule.step()
    with torch.no_grad():
        found = torch.cat([chances(part) for part in images[:HELD_OUT].split(4)]) > 0.5
    true = masks[:HELD_OUT] > 0.5
    return float((found & true).sum() / (found | true).sum())


if __name__ == "__main__":
    data = read(Path(sys.argv[1]))
    show_signal(data[0])
    for name, trial in TRIALS.items():
        if " ".join(sys.argv[2:]) in name:
            print(f"{name}: IoU {held_out_iou(trial, *data):.3f}", flush=True)

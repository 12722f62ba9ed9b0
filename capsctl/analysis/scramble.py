"""The right parts in the wrong places: does a model notice when an image's tiles are shuffled?"""

from typing import Any

import torch
from torch import Tensor

from capsctl.data.batches import Batch
from capsctl.data.draws import make_keys, uniform
from capsctl.data.split import Split
from capsctl.errors import UserError
from capsctl.tasks import Scored, task_for
from capsctl.tasks.scoring import Model, score_split


def scramble(images: Tensor, keys: Tensor, tiles: int) -> Tensor:
    """Cut [B,C,H,W] into tiles x tiles pieces and move every one. A remainder stays at the edge."""
    height, width = images.shape[2] // tiles, images.shape[3] // tiles
    if not height or not width:
        raise UserError(f"These images are too small for {tiles}x{tiles} tiles. Lower --tiles.")
    result = images.clone()
    grid = result[..., : tiles * height, : tiles * width]
    grid = grid.unflatten(3, (tiles, width)).unflatten(2, (tiles, height)).permute(0, 2, 4, 1, 3, 5)
    # Each tile takes the place of the next in a random cycle, so that none stays where it was.
    cycle = uniform(keys, tiles * tiles, "scramble").T.argsort(1)
    sources = torch.empty_like(cycle).scatter_(1, cycle, cycle.roll(1, dims=1))
    rows = torch.arange(len(images), device=images.device)[:, None]
    grid.copy_(grid.flatten(1, 2)[rows, sources].unflatten(1, (tiles, tiles)))
    return result


def scramble_report(
    model: Model, split: Split, intact: Scored, batch_size: int, tiles: int
) -> dict[str, Any]:
    keys = iter(make_keys(len(split), "scramble").split(batch_size))

    def alter(batch: Batch) -> Tensor:
        return scramble(batch.images, next(keys).to(batch.images.device), tiles)

    scrambled = score_split(model, split, batch_size, "Scrambling", alter)
    task = task_for(model.spec)
    present = task.present(intact.labels).bool()
    before, after = (float(s.scores[present].mean()) for s in (intact, scrambled))
    return task.headline(scrambled) | {
        "tiles": tiles,
        "true_score_intact": before,
        "true_score_scrambled": after,
        "true_score_drop": before - after,
    }

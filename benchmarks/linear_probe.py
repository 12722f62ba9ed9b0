"""The baseline for `model.backbone`: logistic regression on the frozen backbone's own features.

    python benchmarks/linear_probe.py OUT.json data.path=FOLDER model.backbone=NAME [KEY=VALUE ...]

It has the splits and the image size of `capsctl train custom` with those keys, for seeds 0 to 2.
With `--grid`, the probe gets the features that capsctl's head gets.
"""

import hashlib
import json
import sys
import time
from pathlib import Path

import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F

from capsctl.config import load_config
from capsctl.data.batches import plain_batches
from capsctl.data.loading import describe_data, load_dataset
from capsctl.training.memory import skeleton

SEEDS = (0, 1, 2)
STRENGTHS = (0.001, 0.01, 0.1, 1)  # scikit-learn's C; validation chooses


@torch.no_grad()
def main(out: str, *settings: str, grid: bool = False) -> None:
    config = load_config("custom", settings)
    backbone = skeleton(config, describe_data(config.data)).staged_backbone
    assert backbone is not None, "give model.backbone"
    model = timm.create_model(backbone.name.removeprefix("timm/"), True, **backbone.options).eval()
    model.to(memory_format=torch.channels_last)
    standardize, known = backbone.standardizer(), {}
    if grid:
        backbone.layers = model

    def features(images: Tensor) -> Tensor:
        keys = [hashlib.sha256(image.contiguous().numpy().data).digest() for image in images]
        if any(key not in known for key in keys):
            resized = F.interpolate(images, backbone.size, mode="bicubic", antialias=True)
            found = (backbone if grid else model)(standardize(resized)).flatten(1)
            known.update(zip(keys, found, strict=True))
        return torch.stack([known[key] for key in keys])

    accuracies, seconds = [], []
    for seed in SEEDS:
        start, dataset, data = time.perf_counter(), load_dataset(config.data, seed), {}
        for name, split in dataset.splits.items():
            batches = plain_batches(split, dataset.spec, 16)
            data[name] = torch.cat([features(batch.images) for batch in batches]), split.targets
        probes = [
            make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=1000)).fit(
                *data["train"]
            )
            for c in STRENGTHS
        ]
        accuracies.append(max(probes, key=lambda p: p.score(*data["val"])).score(*data["test"]))
        seconds.append(time.perf_counter() - start)
    found = {
        "settings": settings,
        "grid": grid,
        "size": backbone.size,
        "seeds": SEEDS,
        "accuracies": accuracies,
    }
    Path(out).write_text(json.dumps(found | {"seconds": round(seconds[0], 1)}, indent=2) + "\n")


if __name__ == "__main__":
    main(*(word for word in sys.argv[1:] if word != "--grid"), grid="--grid" in sys.argv)

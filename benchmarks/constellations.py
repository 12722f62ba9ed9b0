"""The baseline for scae/constellations: k-means, with a cluster for every four points."""

import math

import torch

from capsctl.config import load_config
from capsctl.data.batches import plain_batch
from capsctl.data.kinds.points import as_points
from capsctl.data.loading import load_dataset
from capsctl.tasks import Scored
from capsctl.tasks.clusters import k_means
from capsctl.tasks.grouping import PointGrouping

SAMPLES = 2000


def main() -> None:
    dataset = load_dataset(load_config("scae/constellations").data, 0)
    images, shapes, _ = plain_batch(dataset.splits["test"], torch.arange(SAMPLES), dataset.spec)
    found = torch.zeros_like(shapes)
    for own, points, present in zip(found, as_points(images)[0], shapes >= 0, strict=True):
        if present.any():
            own[present] = k_means(points[present], math.ceil(present.sum() / 4), 0)[1]
    print(PointGrouping(dataset.spec).accuracy_figures(Scored(found, shapes)))


if __name__ == "__main__":
    main()

"""Finding clusters, and naming them after classes.

n images, K objects, G clusters, J classes.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.data.batches import plain_batches
from capsctl.data.split import Split
from capsctl.nn.readout import Readout
from capsctl.progress import track
from capsctl.tasks.scoring import default_batch_size

if TYPE_CHECKING:
    from capsctl.models import Network

_MOST_IMAGES_FITTED = 20_000
_MOST_IMAGES_IN_A_SILHOUETTE = 5000


def k_means(points: Tensor, clusters: int, seed: int) -> tuple[Tensor, Tensor]:
    """Cluster points [n,D]. Gives the centres [G,D], and each point's cluster [n]."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # of fewer different points than clusters
        fitted = KMeans(clusters, n_init=10, random_state=seed).fit(points.numpy())
    return torch.from_numpy(fitted.cluster_centers_), torch.from_numpy(fitted.labels_).long()


def match(found: Tensor, labels: Tensor, clusters: int, classes: int) -> Tensor:
    """Give each cluster a class [G], one to one. A cluster left over gets its commonest class."""
    from scipy.optimize import linear_sum_assignment

    counts = (found * classes + labels).bincount(minlength=clusters * classes).view(clusters, -1)
    matched = counts.argmax(1)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    matched[rows] = torch.from_numpy(columns)
    return matched


def silhouette(points: Tensor, found: Tensor) -> float | None:
    """Measure how well the clusters lie apart, from -1 to 1. Gives None for a single cluster."""
    from sklearn.metrics import silhouette_score

    every = divide_rounding_up(len(found), _MOST_IMAGES_IN_A_SILHOUETTE)
    points, found = points[::every], found[::every]
    return float(silhouette_score(points, found)) if 1 < len(found.unique()) < len(found) else None


def linear_probe(features: Tensor, labels: Tensor, classes: int, c: float = 1) -> Tensor:
    """Fit a logistic regression, and give its weights and bias [J,K+1].

    A class that no image has is never its answer. A lower `c` keeps the weights smaller.
    """
    from sklearn.linear_model import LogisticRegression

    probe, seen = torch.zeros(classes, features.shape[1] + 1), labels.unique()
    probe[:, -1] = -1e30
    probe[seen, -1] = 0
    if len(seen) > 1:
        std, mean = torch.std_mean(features, dim=0)
        std = std.clamp_min(1e-4)
        with warnings.catch_warnings(action="ignore"):
            fitted = LogisticRegression(C=c, max_iter=500).fit((features - mean) / std, labels)
        weight = torch.from_numpy(fitted.coef_).float() / std
        bias = torch.from_numpy(fitted.intercept_).float() - weight @ mean
        probe[seen[-len(weight) :]] = torch.cat([weight, bias[:, None]], dim=1)  # one row for two
    return probe


@torch.no_grad()
def fit_readout(network: Network, train: Split) -> None:
    """Find the clusters of the training images' presences, and if there are labels, name them."""
    readout, spec, seed = network.readout, network.spec, network.config.seed
    assert isinstance(readout, Readout)
    clusters, classes, rows = len(readout.centres), len(spec.classes), []
    every = divide_rounding_up(len(train), _MOST_IMAGES_FITTED)
    train = train.select(torch.arange(0, len(train), every))
    with track("Finding clusters", len(train)) as advance:
        for images, labels, _ in plain_batches(train, spec, default_batch_size(network.config)):
            rows.append((network.encoder(images).scores, readout.pixels(images), labels[:, 0]))
            advance(len(images))
    presences, pixels, labels = (torch.cat(column).cpu() for column in zip(*rows, strict=True))
    centres, found = k_means(presences, clusters, seed)
    readout.centres.copy_(centres)
    readout.spread.copy_((presences - centres[found]).square().sum(1).mean().clamp_min(1e-4))
    if spec.labelled:
        readout.classes.copy_(match(found, labels, clusters, classes))
        readout.probe.copy_(linear_probe(presences, labels, classes))
        centres, found = k_means(pixels, clusters, seed)
        readout.pixel_centres.copy_(centres)
        readout.pixel_classes.copy_(match(found, labels, clusters, classes))

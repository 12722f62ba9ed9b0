"""Learning without labels. Where there are any, they only name the clusters and score them.

n images; K objects; G clusters; J classes.
"""

import warnings
from typing import Any, cast

import torch
from torch import Tensor

from capsctl.data.batches import Batch, plain_batches
from capsctl.data.spec import DataSpec
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.models.autoencoder import Autoencoder
from capsctl.progress import track
from capsctl.tasks.base import Scored
from capsctl.tasks.classification import OneClass
from capsctl.tasks.scoring import default_batch_size

_MOST_IMAGES_FITTED = 20_000


class Clustering(OneClass):
    """Once its `Readout` is fitted, a network has a score for each class, as any other has."""

    validated_loss = "loss"

    def measures(self, network: Network) -> tuple[str, ...]:
        return ("loss", *(f"{name}_loss" for name in cast(Autoencoder, network.encoder).weights))

    def terms(self, network: Network, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """What `validation` takes, and each of `measures`. No label comes here."""
        model = cast(Autoencoder, network.encoder)
        judged, terms = model.terms(images, network.config.train.batch_size)
        loss = torch.stack([weight * terms[name] for name, weight in model.weights.items()]).sum(0)
        return judged, [loss, *(terms[name] for name in model.weights)]

    def measure(
        self, network: Network, batch: Batch, progress: Tensor, weights: Tensor | None
    ) -> list[Tensor]:
        return self.terms(network, batch.images)[1]

    def observe(self, network: Network, batch: Batch) -> tuple[Tensor, Tensor]:
        judged, (loss, *_) = self.terms(network, batch.images)
        return judged, loss

    def tuned(self, scored: Scored) -> DataSpec:
        return self.spec

    def validation(self, scored: Scored) -> dict[str, float]:
        """To watch, not to choose by: these clusters are fitted to the validation images."""
        clusters, labels = self.spec.clusters or 0, scored.labels[:, 0]
        if not self.spec.labelled or len(labels) < clusters:
            return {}
        found = k_means(scored.scores, clusters, 0)[1]
        classes = match(found, labels, clusters, len(self.spec.classes))
        return {"accuracy": float((classes[found] == labels).double().mean())}

    def selecting(self, balanced: bool) -> None:
        return None


class PointGrouping(Clustering):
    """Scores are each point's object and labels its shape, [n,P]. Each sample is matched anew."""

    def validation(self, scored: Scored) -> dict[str, float]:
        return {"accuracy": self.headline(scored)["accuracy"]}

    def headline(self, scored: Scored) -> dict[str, Any]:
        correct, objects = 0, max(int(scored.scores.max()) + 1, len(self.spec.classes))
        for found, shapes in zip(*scored, strict=True):
            found, shapes = found[shapes >= 0], shapes[shapes >= 0]
            correct += int((match(found, shapes, objects, objects)[found] == shapes).sum())
        total = int((scored.labels >= 0).sum())
        return {"accuracy": correct / max(total, 1), "correct": correct, "total": total}


def k_means(points: Tensor, clusters: int, seed: int) -> tuple[Tensor, Tensor]:
    """The centres [G,D], and each point's cluster [n]."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # of fewer different points than clusters
        fitted = KMeans(clusters, n_init=10, random_state=seed).fit(points.numpy())
    return torch.from_numpy(fitted.cluster_centers_), torch.from_numpy(fitted.labels_).long()


def match(found: Tensor, labels: Tensor, clusters: int, classes: int) -> Tensor:
    """[G]: each cluster's class, one to one. Any spare cluster gets its commonest class."""
    from scipy.optimize import linear_sum_assignment

    counts = (found * classes + labels).bincount(minlength=clusters * classes).view(clusters, -1)
    matched, (rows, columns) = counts.argmax(1), linear_sum_assignment(counts, maximize=True)
    matched[rows] = torch.from_numpy(columns)
    return matched


def _probe(presences: Tensor, labels: Tensor, classes: int) -> Tensor:
    """[J,K+1]. A class that no image has is never the answer."""
    from sklearn.linear_model import LogisticRegression

    probe, seen = torch.zeros(classes, presences.shape[1] + 1), labels.unique()
    probe[:, -1] = -1e30
    probe[seen, -1] = 0
    if len(seen) > 1:
        std, mean = torch.std_mean(presences, dim=0)
        std = std.clamp_min(1e-4)
        with warnings.catch_warnings(action="ignore"):
            fitted = LogisticRegression(max_iter=500).fit((presences - mean) / std, labels)
        weight = torch.from_numpy(fitted.coef_).float() / std
        bias = torch.from_numpy(fitted.intercept_).float() - weight @ mean
        probe[seen[-len(weight) :]] = torch.cat([weight, bias[:, None]], dim=1)  # one row for two
    return probe


@torch.no_grad()
def fit_readout(network: Network, train: Split) -> None:
    """On training images alone, with the noise off."""
    readout, spec, seed = network.readout, network.spec, network.config.seed
    assert readout is not None
    clusters, classes, rows = len(readout.centres), len(spec.classes), []
    train = train.select(torch.arange(0, len(train), -(-len(train) // _MOST_IMAGES_FITTED)))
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
        readout.probe.copy_(_probe(presences, labels, classes))
        centres, found = k_means(pixels, clusters, seed)
        readout.pixel_centres.copy_(centres)
        readout.pixel_classes.copy_(match(found, labels, clusters, classes))

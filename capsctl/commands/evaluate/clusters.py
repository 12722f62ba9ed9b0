"""What `eval` measures of an autoencoder: most of it needs no labels."""

from typing import Any

import torch
from torch import Tensor

from capsctl.data.batches import plain_batches
from capsctl.data.split import Split
from capsctl.models import Network
from capsctl.progress import track
from capsctl.tasks import Scored
from capsctl.tasks.clustering import Clustering

_SILHOUETTE_IMAGES = 5000


@torch.no_grad()
def cluster_report(
    network: Network, task: Clustering, split: Split, batch_size: int, labelled: bool
) -> dict[str, Any]:
    readout, rows = network.readout, []
    with track("Measuring the likelihoods", len(split)) as advance:
        for images, labels, _ in plain_batches(split, network.spec, batch_size):
            judged, terms = task.terms(network, images)
            by_pixels = labels if readout is None else readout.by_pixels(images)
            rows.append((judged, labels, by_pixels, torch.stack(terms, dim=1)))
            advance(len(images))
    judged, labels, by_pixels, losses = (torch.cat(column) for column in zip(*rows, strict=True))
    means = dict(zip(task.measures(network), losses.cpu().double().mean(0).tolist(), strict=True))
    report: dict[str, Any] = {"classes": list(network.spec.classes), "losses": means}
    if readout is None:
        return task.headline(Scored(judged.cpu(), labels.cpu())) | report

    found = readout.clusters(judged).cpu()
    sizes = found.bincount(minlength=len(readout.centres)).tolist()
    report["clusters"] = [
        {"cluster": number, "images": size}
        | ({"class": network.spec.classes[j]} if network.spec.labelled else {})
        for number, (size, j) in enumerate(zip(sizes, readout.classes.tolist(), strict=True))
    ]
    report["silhouette"] = _silhouette(judged.cpu(), found)
    if not labelled:
        return {"accuracy": None, "total": len(split)} | report
    from sklearn.metrics import normalized_mutual_info_score

    return report | {
        "probe_accuracy": int((readout.probed(judged) == labels[:, 0]).sum()) / len(split),
        "pixel_accuracy": int((by_pixels == labels[:, 0]).sum()) / len(split),
        "mutual_information": float(normalized_mutual_info_score(labels[:, 0].cpu(), found)),
    }


def _silhouette(presences: Tensor, found: Tensor) -> float | None:
    from sklearn.metrics import silhouette_score

    every = -(-len(found) // _SILHOUETTE_IMAGES)
    presences, found = presences[::every], found[::every]
    return (
        float(silhouette_score(presences, found)) if 1 < len(found.unique()) < len(found) else None
    )

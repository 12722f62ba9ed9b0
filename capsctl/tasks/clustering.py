"""Sorting images into clusters without labels, by an autoencoder's object presences."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from torch import Tensor

from capsctl.config import Config
from capsctl.config.autoencoders import SCAEConfig
from capsctl.data.spec import DataSpec
from capsctl.data.split import Batch, Split
from capsctl.errors import UserError
from capsctl.nn.readout import Readout
from capsctl.tasks.autoencoding import Autoencoding
from capsctl.tasks.classification import OneClass
from capsctl.tasks.clusters import fit_readout, k_means, match, silhouette
from capsctl.tasks.evaluator import Evaluator, Groups, Scored

if TYPE_CHECKING:
    from capsctl.models import Network
    from capsctl.models.ensemble import Model
    from capsctl.models.scae import SCAE


class Clustering(Autoencoding, OneClass):
    """Trains as an autoencoder. Once its readout is fitted, it answers as a classifier does.

    Without labels, its classes are the clusters themselves.
    """

    name = "clusters"

    @property
    def clusters(self) -> int:
        assert self.spec.clusters is not None
        return self.spec.clusters

    def fitted_to(self, train: Split) -> DataSpec:
        if self.clusters > len(train):
            raise UserError(
                f"data.clusters={self.clusters} is more than there are training images."
            )
        return self.spec

    def new_readout(self, config: Config) -> Readout:
        objects, spec = cast(SCAEConfig, config.model).objects, self.spec
        return Readout(objects, self.clusters, len(spec.classes), (spec.channels, *spec.size))

    def validation_figures(self, scored: Scored) -> dict[str, float]:
        """Score clusters that are fitted to the validation images themselves."""
        labels = scored.targets[:, 0]
        if not self.spec.labelled or len(labels) < self.clusters:
            return {}
        found = k_means(scored.scores, self.clusters, 0)[1]
        classes = match(found, labels, self.clusters, len(self.spec.classes))
        return {"accuracy": float((classes[found] == labels).double().mean())}

    def finish(self, network: Network, train: Split) -> None:
        fit_readout(network, train)

    def outputs(self, network: Network, inputs: Tensor) -> dict[str, Tensor]:
        encoded = network.encode(inputs)
        output = network.with_views(network.read_out(encoded), inputs)
        return self.named_outputs(output) | {"presences": encoded.scores}

    def reconstruct(self, network: Network, inputs: Tensor) -> Tensor:
        model = cast("SCAE", network.encoder)
        return model.draw_votes(model.parse(inputs)).clamp(max=1)

    def evaluator(self, model: Model, labelled: bool = True) -> Evaluator:
        return _ClusterEvaluator(self, cast("Network", model), labelled)


class _ClusterEvaluator(Evaluator):
    """Describes the clusters, and if there are labels, scores them beside two baselines."""

    def __init__(self, task: Clustering, network: Network, labelled: bool) -> None:
        super().__init__()
        assert isinstance(network.readout, Readout)
        self.task, self.network, self.readout = task, network, network.readout
        self.has_targets = labelled

    def observe(self, batch: Batch) -> dict[str, Tensor]:
        presences, losses = self.task.encode(self.network, batch.images)
        return losses | {
            "scores": self.network.mean_over_views(self.readout(presences), batch.images),
            "presences": presences,
            "cluster": self.readout.clusters(presences),
            "probe": self.readout.probed(presences),
            "pixel": self.readout.by_pixels(batch.images),
        }

    def compute(self, groups: Groups) -> dict[str, Any]:
        from sklearn.metrics import normalized_mutual_info_score

        found, labels = self.column("cluster"), self.column("targets")[:, 0]
        report = {
            "classes": list(self.task.spec.classes),
            "losses": {name: self.mean(name) for name in self.task.measures(self.network)},
            "clusters": self._cluster_rows(found),
            "silhouette": silhouette(self.column("presences"), found),
        }
        if not self.has_targets:
            return {"accuracy": None, "total": len(found)} | report
        report["mutual_information"] = float(normalized_mutual_info_score(labels, found))
        for baseline in ("probe", "pixel"):
            correct = int((self.column(baseline) == labels).sum())
            report[f"{baseline}_accuracy"] = correct / len(labels)
        return report | self.task.report(self.scored, groups)

    def _cluster_rows(self, found: Tensor) -> list[dict[str, Any]]:
        """List each cluster's size, and its class if the run had labels."""
        spec, sizes = self.task.spec, found.bincount(minlength=self.task.clusters).tolist()
        rows = [{"cluster": number, "images": size} for number, size in enumerate(sizes)]
        if spec.labelled:
            for row, number in zip(rows, self.readout.classes.tolist(), strict=True):
                row["class"] = spec.classes[number]
        return rows

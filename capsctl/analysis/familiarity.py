"""How unlike the training data an input is, by the Mahalanobis distance (Lee et al. 2018).

A network's scores cannot tell, as it gives one of its classes to anything. So a Gaussian is fitted
to the D features of n training samples: each channel's mean and deviation over the positions, in
layers of every depth. The mean tells of colours and parts, and the deviation of texture.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from capsctl.arithmetic import divide_rounding_up
from capsctl.models.backbones import Backbone

FEWEST_SAMPLES = 30  # fewer show too little of what is usual
_MOST_FEATURES = 256
_RIDGE = 0.01  # added to each standardised variance, as there may be more features than samples
_FOLDS = 3
_SHARE_WITHIN_LIMIT = 0.99
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.GroupNorm, nn.InstanceNorm2d, Backbone)


def watched_layers(encoder: nn.Module) -> list[nn.Module]:
    """List the normalisation layers, or else the convolutions. A backbone counts as one layer."""

    def layers_in(module: nn.Module) -> Iterator[nn.Module]:
        yield module
        if not isinstance(module, Backbone):  # whose inner layers are skipped once it is frozen
            for child in module.children():
                yield from layers_in(child)

    layers = list(layers_in(encoder))
    norms: list[nn.Module] = [layer for layer in layers if isinstance(layer, _NORMS)]
    return norms or [layer for layer in layers if isinstance(layer, nn.Conv1d | nn.Conv2d)]


class Features:
    """Collects the features while a network runs on B inputs, at no further pass."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._by_layer: dict[nn.Module, Tensor] = {}

    def note(self, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        """Keep a layer's first output only. Later ones are of test-time augmentation's copies."""
        if layer not in self._by_layer and len(output) == self._count:
            positions = output.detach().float().reshape(*output.shape[:2], -1)
            deviations, means = torch.std_mean(positions, dim=2, correction=0)
            self._by_layer[layer] = torch.cat([means, deviations], dim=1)

    def vectors(self) -> Tensor:
        """Give the features [B,D] on the CPU. Of many channels, they are evenly spaced ones."""
        if not self._by_layer:
            return torch.empty(self._count, 0)
        every = torch.cat(list(self._by_layer.values()), dim=1)
        return every[:, :: divide_rounding_up(every.shape[1], _MOST_FEATURES)].cpu()


@contextmanager
def watching(encoder: nn.Module, count: int) -> Iterator[Features]:
    """Collect the features of the `count` inputs that the encoder is given within this block."""
    features = Features(count)
    handles = [layer.register_forward_hook(features.note) for layer in watched_layers(encoder)]
    try:
        yield features
    finally:
        for handle in handles:
            handle.remove()


class Familiar(NamedTuple):
    """Describes the training data's features. A checkpoint holds its two tensors by name."""

    mean: Tensor  # [D]
    whitening: Tensor  # [D,D]

    @classmethod
    def stored_in(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        """Read a checkpoint's, which a run of an earlier release lacks."""
        return cls(**tensors) if tensors else None

    @classmethod
    def fitted(cls, features: Tensor, groups: Tensor) -> Self | None:
        """Fit features [n,D] so that about one new sample in a hundred lies further than 1.

        That limit is found by cross-validation, which keeps each of the `groups` [n] together.
        """
        if not (features.numel() and features.isfinite().all() and features.std(0).any()):
            return None
        if len(groups.unique()) < _FOLDS:
            groups = torch.arange(len(groups))
        folds = groups.unique(return_inverse=True)[1] % _FOLDS
        held_out = [
            cls._gaussian(features[folds != fold]).distance(features[folds == fold])
            for fold in range(_FOLDS)
        ]
        whole = cls._gaussian(features)
        return cls(whole.mean, whole.whitening / torch.cat(held_out).quantile(_SHARE_WITHIN_LIMIT))

    @classmethod
    def _gaussian(cls, features: Tensor) -> Self:
        std, mean = torch.std_mean(features.double(), dim=0, correction=0)
        std = (std + 0.01 * std.mean()).clamp_min(1e-6)  # as a dead channel has no spread
        scaled = (features - mean) / std
        covariance = scaled.T @ scaled / len(scaled) + _RIDGE * torch.eye(len(mean))
        whitening = torch.linalg.cholesky(covariance).inverse().T / std[:, None]
        return cls(mean.float(), whitening.float())

    def distance(self, features: Tensor) -> Tensor:
        """Give each sample's distance [B] from the training data, by its features [B,D]."""
        return ((features - self.mean) @ self.whitening).norm(dim=1)

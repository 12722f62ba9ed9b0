"""Does routing do anything? n images, I children, J parents."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from capsctl.models import Network
from capsctl.nn.capsules import RoutingLayer, Trace

DEAD_BELOW = 0.05  # a capsule is dead if no image takes it above this...
ALWAYS_ON_ABOVE = 0.5  # ...and always on if none takes it below this
_TRACED_AT_ONCE = 8  # a trace holds the votes


def routing_layers(network: Network) -> list[RoutingLayer]:
    return [module for module in network.modules() if isinstance(module, RoutingLayer)]


@contextmanager
def _hooked(network: Network, hook: Callable[[Any, Any, Any], Any]) -> Iterator[None]:
    handles = [layer.register_forward_hook(hook) for layer in routing_layers(network)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


@contextmanager
def uniform_couplings(network: Network) -> Iterator[None]:
    with _hooked(network, lambda layer, inputs, output: layer.uniform(inputs[0])):
        yield


@contextmanager
def iterating(network: Network, iterations: int) -> Iterator[None]:
    earlier = {layer: layer.iterations for layer in routing_layers(network)}
    for layer in earlier:
        layer.iterations = iterations
    try:
        yield
    finally:
        for layer, count in earlier.items():
            layer.iterations = count


@torch.no_grad()
def traces(network: Network, images: Tensor) -> list[Trace]:
    """Of each fully connected routing layer, in order. The first has the grid as its children."""
    found: list[Trace | None] = []
    with _hooked(network, lambda layer, inputs, output: found.append(layer.trace(inputs[0]))):
        network(images)
    return [trace for trace in found if trace is not None]


def vote_maps(network: Network, image: Tensor) -> Tensor:
    """One image [1,C,H,W] -> [J,rows,columns]: each place's support for each class.

    With stacked layers, a hidden capsule passes on the shares in which it was supported.
    """
    first, *later = traces(network, image)
    support = first.support[0]
    for trace in later:
        support = (support / support.abs().sum(0).clamp_min(1e-12)) @ trace.support[0]
    return network.encoder.on_grid(support).permute(2, 0, 1)


class CouplingStatistics:
    """Running figures of the first fully connected routing layer."""

    def __init__(self) -> None:
        self.images = 0
        self.sums: dict[str, Tensor] = {}  # each with the iterations as its first axis
        self.lowest = self.highest = torch.empty(0)  # [I]

    def add(self, network: Network, images: Tensor) -> None:
        for chunk in images.split(_TRACED_AT_ONCE):
            trace = traces(network, chunk)[0]
            c = torch.stack(trace.couplings).cpu().double()  # [iterations,n,I,J]
            shares = c / c.sum(3, keepdim=True).clamp_min(1e-30)  # less "none of the above"
            terms = {
                "entropy": torch.special.entr(shares).sum(3).mean(2) / math.log(max(2, c.shape[3])),
                "largest": c.amax(3).mean(2),
                "c": c,
                "c2": c.square(),
            }
            self.sums = {name: self.sums.get(name, 0) + term.sum(1) for name, term in terms.items()}
            seen = trace.activations.cpu()
            if self.images:
                seen = torch.cat([seen, self.lowest[None], self.highest[None]])
            self.lowest, self.highest = seen.amin(0), seen.amax(0)
            self.images += len(chunk)

    def couplings(self) -> list[dict[str, float]]:
        """For each iteration. An entropy of 1 is uniform, and of 0 is all to one parent."""
        means = {name: total / self.images for name, total in self.sums.items()}
        variation = (means["c2"] - means["c"].square()).clamp_min(0).sqrt().mean((1, 2))
        return [
            {
                "iteration": index + 1,
                "entropy": float(means["entropy"][index]),
                "largest_coupling": float(means["largest"][index]),
                "variation_between_images": float(variation[index]),
            }
            for index in range(len(variation))
        ]

    def capsules(self) -> dict[str, float]:
        return {
            "count": len(self.highest),
            "dead_share": float((self.highest < DEAD_BELOW).float().mean()),
            "always_on_share": float((self.lowest > ALWAYS_ON_ABOVE).float().mean()),
        }


@torch.no_grad()
def type_shares(network: Network, batches: Iterable[Tensor]) -> list[list[float]]:
    """For each path that pools capsules, the share of positions that each type wins."""
    counts = []
    for images in batches:
        if (winners := network.encoder.pooling_winners(network.standardize(images))) is None:
            return []
        counts.append(winners)
    total = torch.stack(counts).sum(0)
    return (total / total.sum(1, keepdim=True)).tolist()


@torch.no_grad()
def quick_figures(network: Network, images: Tensor) -> dict[str, float]:
    """The cheap diagnostics, on one batch, for the training log."""
    statistics = CouplingStatistics()
    statistics.add(network, images)
    routed = network(images).scores
    with uniform_couplings(network):
        effect = network.task.routing_effect(routed, network(images).scores)
    figures = statistics.couplings()[-1] | statistics.capsules() | effect
    for path, shares in enumerate(type_shares(network, [images]), start=1):
        figures[f"commonest_type_share/path_{path}"] = max(shares)
    return {name: value for name, value in figures.items() if name not in ("iteration", "count")}

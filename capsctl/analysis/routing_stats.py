"""Statistics that show whether routing does anything. n images, I children, J parents."""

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
    """List the network's layers that route capsules."""
    return [module for module in network.modules() if isinstance(module, RoutingLayer)]


@contextmanager
def _hooked(network: Network, hook: Callable[[Any, Any, Any], Any]) -> Iterator[None]:
    """Call a forward hook after every routing layer, inside the block."""
    handles = [layer.register_forward_hook(hook) for layer in routing_layers(network)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


@contextmanager
def uniform_couplings(network: Network) -> Iterator[None]:
    """Switch routing off inside the block: each child sends equally to every parent."""
    with _hooked(network, lambda layer, inputs, output: layer.uniform(inputs[0])):
        yield


@contextmanager
def iterating(network: Network, iterations: int) -> Iterator[None]:
    """Make every routing layer take this many iterations, inside the block."""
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
    """Record what each fully connected routing layer does with the images, in order.

    The first layer's children are the grid of primary capsules.
    """
    found: list[Trace | None] = []
    with _hooked(network, lambda layer, inputs, output: found.append(layer.trace(inputs[0]))):
        network(images)
    return [trace for trace in found if trace is not None]


def vote_maps(network: Network, image: Tensor) -> Tensor:
    """Map each place's support for each class, [J,rows,columns], in one image [1,C,H,W].

    With stacked layers, a hidden capsule passes on the shares in which it was supported.
    """
    first, *later = traces(network, image)
    support = first.support[0]  # [I,parents of this layer]
    for trace in later:
        if trace.support.shape[1] != support.shape[1]:
            break  # it is not stacked on that layer, but is a head beside it, as in DCNet++
        shares = support / support.abs().sum(0).clamp_min(1e-12)
        support = shares @ trace.support[0]
    return network.encoder.on_grid(support).permute(2, 0, 1)


class CouplingStatistics:
    """Gathers, batch by batch, figures of the first fully connected routing layer."""

    def __init__(self) -> None:
        self.images = 0
        self.sums: dict[str, Tensor] = {}  # each with the iterations as its first axis
        self.lowest = self.highest = torch.empty(0)  # [I]: each child's activation on any image

    def add(self, network: Network, images: Tensor) -> None:
        """Take in a batch of images [B,C,H,W]."""
        for chunk in images.split(_TRACED_AT_ONCE):
            trace = traces(network, chunk)[0]
            self._add_couplings(torch.stack(trace.couplings).cpu().double())
            activations = trace.activations.cpu()  # [n,I]
            if self.images:
                activations = torch.cat([activations, self.lowest[None], self.highest[None]])
            self.lowest, self.highest = activations.amin(0), activations.amax(0)
            self.images += len(chunk)

    def _add_couplings(self, couplings: Tensor) -> None:
        """Add couplings [iterations,n,I,J] to the sums over all images."""
        # A child's couplings sum to less than 1 where "none of the above" takes a part.
        shares = couplings / couplings.sum(3, keepdim=True).clamp_min(1e-30)
        uniform_entropy = math.log(max(2, couplings.shape[3]))
        terms = {
            "entropy": torch.special.entr(shares).sum(3).mean(2) / uniform_entropy,
            "largest": couplings.amax(3).mean(2),
            "couplings": couplings,
            "squares": couplings.square(),
        }
        for name, term in terms.items():
            self.sums[name] = self.sums.get(name, 0) + term.sum(1)

    def couplings(self) -> list[dict[str, float]]:
        """Describe each iteration's couplings. An entropy of 1 is uniform, and 0 is one parent."""
        means = {name: total / self.images for name, total in self.sums.items()}
        variance = means["squares"] - means["couplings"].square()  # [iterations,I,J]
        variation = variance.clamp_min(0).sqrt().mean((1, 2))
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
        """Count the children, and give the shares of them that are dead and always on."""
        return {
            "count": len(self.highest),
            "dead_share": float((self.highest < DEAD_BELOW).float().mean()),
            "always_on_share": float((self.lowest > ALWAYS_ON_ABOVE).float().mean()),
        }


@torch.no_grad()
def type_shares(network: Network, batches: Iterable[Tensor]) -> list[list[float]]:
    """Give, for each path that pools capsules, the share of positions that each type wins."""
    counts = []
    for images in batches:
        if (winners := network.encoder.pooling_winners(network.standardize(images))) is None:
            return []
        counts.append(winners)
    total = torch.stack(counts).sum(0)
    return (total / total.sum(1, keepdim=True)).tolist()


@torch.no_grad()
def quick_figures(network: Network, images: Tensor) -> dict[str, float]:
    """Compute the diagnostics that are cheap enough for the training log, on one batch."""
    routed = network(images).scores
    with uniform_couplings(network):
        effect = network.task.routing_effect(routed, network(images).scores)
    if not traces(network, images[:1]):  # all its routing is convolutional
        return effect
    statistics = CouplingStatistics()
    statistics.add(network, images)
    figures = statistics.couplings()[-1] | statistics.capsules() | effect
    for path, shares in enumerate(type_shares(network, [images]), start=1):
        figures[f"commonest_type_share/path_{path}"] = max(shares)
    return {name: value for name, value in figures.items() if name not in ("iteration", "count")}

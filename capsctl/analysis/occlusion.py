"""Occlusion maps: how far a model's evidence falls as each part of an image is covered.

The evidence is, for instance, a class's log odds. The method uses only inputs and scores, so it
suits every model, and no stride or padding can shift the map. The cover is tried at G places along
each side of an H x W image.
"""

import torch
from torch import Tensor

from capsctl.models import Network

_PLACES = 15
_RADIUS = 0.13  # of the cover, as a share of the side
# Along a single row, as of a signal, the same number of passes buys a finer map.
_PLACES_IN_A_ROW, _RADIUS_IN_A_ROW = 100, 0.03


def _distances(side: int, count: int, radius: float) -> Tensor:
    """Measure from each place to each pixel along one side, [G,side], in radii of the cover."""
    places = torch.linspace(0, side - 1, count if side > 1 else 1)
    return (torch.arange(side) - places[:, None]) / max(radius * side, 0.5)


@torch.no_grad()
def occlusion_map(network: Network, image: Tensor, chosen: int, batch_size: int) -> Tensor:
    """Map [H,W] how far covering each place of an image [C,H,W] lowers a capsule's evidence.

    The cover is a soft disc of the image's median colour.
    """

    def evidence(images: Tensor) -> Tensor:
        return network.task.evidence(network(images), chosen)

    cover = (_PLACES, _RADIUS) if image.shape[1] > 1 else (_PLACES_IN_A_ROW, _RADIUS_IN_A_ROW)
    down, across = (_distances(side, *cover) for side in image.shape[1:])  # [G,H] and [G,W]
    colour = image.flatten(1).median(1).values[:, None, None]
    places = torch.cartesian_prod(torch.arange(len(down)), torch.arange(len(across)))
    covered = []
    for batch_of_places in places.split(batch_size):
        rows, columns = batch_of_places.T
        squared = down[rows, :, None].square() + across[columns, None, :].square()
        covers = (-squared.square()).exp()[:, None].to(image.device)  # [B,1,H,W]
        covered.append(evidence(image + covers * (colour - image)))
    falls = evidence(image[None]) - torch.cat(covered)  # [G*G]
    # Each pixel takes a weighted mean of the places near it.
    by_row = (-2 * down.square()).softmax(0)
    by_column = (-2 * across.square()).softmax(0)
    return by_row.T @ falls.cpu().view(len(down), len(across)) @ by_column


@torch.no_grad()
def fall_when_all_is_covered(network: Network, image: Tensor, chosen: int) -> Tensor:
    """Give how far the evidence falls if all of an image [C,H,W] has the training data's mean.

    The image's own colour would not do: a large, plain object may be what has that colour.
    """
    covered = image.new_tensor(network.spec.mean)[:, None, None].expand_as(image)
    before, after = network.task.evidence(network(torch.stack([image, covered])), chosen)
    return (before - after).cpu()

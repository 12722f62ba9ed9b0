"""Where a model looks: how far a class's log odds fall when each part of an image is covered.

It uses only inputs and scores, so it suits every model, and nothing can shift it.
G places along each side of an H x W image.
"""

import torch
from torch import Tensor

from capsctl.models import Network, Output

_PLACES = 15
_RADIUS = 0.13  # of the cover, as a share of the side


def _log_odds(network: Network, output: Output, chosen: int) -> Tensor:
    """A softmax is read from its logits, as its scores round to 1 long before those stop rising."""
    logits = output.scores.logit(1e-6) if output.logits is None else output.logits
    if not network.spec.has_one_label:
        return logits[:, chosen]
    return logits[:, chosen] - torch.cat(
        [logits[:, :chosen], logits[:, chosen + 1 :]], 1
    ).logsumexp(1)


def _distances(side: int) -> Tensor:
    """[G,side]: from each place to each pixel, in radii of the cover."""
    places = torch.linspace(0, side - 1, _PLACES)
    return (torch.arange(side) - places[:, None]) / max(_RADIUS * side, 0.5)


@torch.no_grad()
def occlusion_map(network: Network, image: Tensor, chosen: int, batch_size: int) -> Tensor:
    """An image [C,H,W] -> [H,W]. The cover is a soft disc of the image's median colour."""
    down, across = map(_distances, image.shape[1:])
    colour = image.flatten(1).median(1).values[:, None, None]
    places = torch.cartesian_prod(torch.arange(_PLACES), torch.arange(_PLACES))
    covered = []
    for rows, columns in (part.T for part in places.split(batch_size)):
        squared = down[rows, :, None].square() + across[columns, None, :].square()
        covers = (-squared.square()).exp()[:, None].to(image.device)  # [B,1,H,W]
        covered.append(_log_odds(network, network(image + covers * (colour - image)), chosen))
    falls = _log_odds(network, network(image[None]), chosen) - torch.cat(covered)
    # Each pixel takes a weighted mean of the places near it.
    by_row, by_column = ((-2 * distances.square()).softmax(0) for distances in (down, across))
    return by_row.T @ falls.cpu().view(_PLACES, _PLACES) @ by_column

"""Pictures of an image's edges, for a model that should draw shapes and ignore flat colour."""

from torch import Tensor
from torch.nn import functional as F


def _sobel(images: Tensor, padding: str) -> tuple[Tensor, Tensor]:
    """Return the slopes of images [B,C,H,W] across and down, with this mode of `F.pad`."""
    padded = F.pad(images, (1, 1, 1, 1), mode=padding)
    # Sobel's filter is a difference along one axis, smoothed by (1, 2, 1) along the other.
    across = padded[..., 2:] - padded[..., :-2]
    across = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    down = padded[..., 2:, :] - padded[..., :-2, :]
    down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    return across, down


def sobel_magnitude(images: Tensor) -> Tensor:
    """Return the size of the gradient [B,C,H,W], scaled to [0, 1] in each image."""
    across, down = _sobel(images, "replicate")
    edges = across.hypot(down)
    return edges / edges.amax((1, 2, 3), keepdim=True).clamp_min(1e-3)


def sobel_sum(images: Tensor) -> Tensor:
    """Return |dx + dy - its median| [B,C,H,W], scaled to [0, 1] in each channel.

    These are the edges of Kosiorek et al. (2019). The median makes an even slope of light black.
    The two slopes cancel on an edge that runs down to the right, so such an edge is faint.
    """
    across, down = _sobel(images, "reflect")
    slopes = (across + down).flatten(2)  # [B,C,H*W]
    # By sorting, as `median` has no deterministic kernel on a GPU.
    middle = (slopes.shape[2] - 1) // 2
    edges = (slopes - slopes.sort().values[..., middle, None]).abs()
    return (edges / (edges.amax(2, keepdim=True) + 1e-8)).view_as(images)

"""A convolution as one matrix product, channels last in memory.

It pays with few input channels; and with few pixels, as it reads the filters where they lie.
"""

from torch import Tensor
from torch.nn import functional as F


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    cache: object,
    relu: bool,
) -> Tensor:
    """Convolve x [B,C,H,W] by multiplying its patches with the flattened filters."""
    pixels, kernel = F.pad(x, (padding,) * 4).permute(0, 2, 3, 1), weight.shape[2]
    patches = pixels.unfold(1, kernel, stride).unfold(2, kernel, stride).movedim(3, 5).flatten(3)
    filters = weight.permute(0, 2, 3, 1).flatten(1)  # [O, k*k*C], as the patches' last axis
    out = F.linear(patches, filters, bias).permute(0, 3, 1, 2)
    return out.relu() if relu else out

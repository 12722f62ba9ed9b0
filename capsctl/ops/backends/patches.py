"""A convolution of few input channels as one matrix product, channels last in memory."""

import torch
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
    kernel = weight.shape[2]
    patches = F.pad(x, (padding,) * 4).unfold(2, kernel, stride).unfold(3, kernel, stride)
    patches = patches.permute(0, 2, 3, 1, 4, 5).flatten(3)  # [B,H',W',C*k*k]
    filters = weight.flatten(1)
    if bias is not None:  # as one more tap, which saves a pass over the large output each way
        patches = F.pad(patches, (0, 1), value=1.0)
        filters = torch.cat([filters, bias[:, None]], dim=1)
    out = (patches @ filters.T).permute(0, 3, 1, 2)
    return out.relu() if relu else out

"""MS-CapsNet (Xiang et al., "MS-CapsNet: a novel multi-scale capsule network", 2018).

For CIFAR-10: [B,3,32,32] -> conv [B,256,20,20] -> three branches of one, two and three layers give
6x6x30 capsules each, of 4, 8 and 12 dimensions -> capsule dropout -> classes [B,10,16].
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrize import register_parametrization

from capsctl import ops
from capsctl.config.relatives import MSCapsNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, chosen_squash, convolution, size_after
from capsctl.nn import BatchNorm2d, Conv2d, Stack, capsule_grid, drop_capsules


class PaddedTransforms(nn.Module):
    """A parametrization that builds routing's transforms from a smaller weight for each scale.

    Routing takes children of one size, so the shorter ones are padded with zeros. Only the rows of
    their transforms that meet a real value are stored and learned.
    """

    def __init__(self, types: int, dims: list[int]) -> None:
        super().__init__()
        self.types = types
        self.dims = dims

    def forward(self, *scales: Tensor) -> Tensor:
        """Pad each scale's transforms [positions,types,J,its D,E], and join them as [I,J,D,E]."""
        padded = [F.pad(scale, (0, 0, 0, self.dims[-1] - scale.shape[3])) for scale in scales]
        return torch.cat(padded, dim=1).flatten(0, 1)

    def right_inverse(self, weight: Tensor) -> list[Tensor]:
        """Cut full transforms [I,J,D,E] into each scale's. PyTorch calls this once, to start."""
        scales = weight.unflatten(0, (-1, len(self.dims), self.types)).unbind(1)
        return [scale[..., :dim, :].clone() for scale, dim in zip(scales, self.dims, strict=True)]


class MSCapsNet(VectorEncoder):
    """Three branches of primary capsules, of different depths and sizes, routed together."""

    def __init__(self, config: MSCapsNetConfig, spec: DataSpec) -> None:
        super().__init__()
        width, types = config.filters, config.primary_types
        self.dropout = config.dropout
        self.squash = chosen_squash(config) or ops.squash
        self.dims = [config.primary_dim * thirds // 3 for thirds in (1, 2, 3)]
        low, middle, high = self.dims
        kernel = 13 if spec.size == (32, 32) else 9  # either gives the 20x20 map

        norm = config.norm == "batch"  # the paper has it only before each tanh

        def per_type_conv(inputs: int, outputs: int) -> nn.Module:
            # A grouped convolution, so that each type has layers of its own.
            return nn.Conv2d(types * inputs, types * outputs, 3, groups=types)

        def last_layers(dim: int) -> list[nn.Module]:
            layers = [BatchNorm2d(types * 16), nn.Tanh(), per_type_conv(16, dim)]
            return [*layers, BatchNorm2d(types * dim)] if norm else layers

        self.conv1 = Conv2d(spec.channels, width, kernel, bias=not norm)
        self.norm1 = BatchNorm2d(width) if norm else None
        branches = [
            Stack(*convolution(config.norm, width, types * low, 9, stride=2)),
            Stack(Conv2d(width, types * 16, 5, stride=2), *last_layers(middle)),
            Stack(
                *convolution(config.norm, width, types * 32, 3, stride=2, padding=1),
                nn.ReLU(),
                per_type_conv(32, 16),
                *last_layers(high),
            ),
        ]
        self.branches = nn.ModuleList(branches)
        grid = size_after(spec.size, (kernel, 1, 0), (9, 2, 0))
        self.add_routing(config, spec, grid, len(branches) * types)
        register_parametrization(self.routing[0], "weight", PaddedTransforms(types, self.dims))

    def forward(self, images: Tensor) -> Output:
        if self.norm1 is None:
            features = self.conv1(images, relu=True)
        else:
            features = self.norm1(self.conv1(images), relu=True)
        scales = []
        for branch, dim in zip(self.branches, self.dims, strict=True):
            grid = capsule_grid(branch(features), dim, self.squash)  # [B,H,W,T,dim]
            scales.append(F.pad(grid, (0, self.dims[-1] - dim)))  # to the longest dimension
        children = torch.cat(scales, dim=3).flatten(1, 3)  # [B,H*W*3T,D]
        return self.route(drop_capsules(children, self.dropout, self.training))

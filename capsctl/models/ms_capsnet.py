"""MS-CapsNet (Xiang et al., "MS-CapsNet: a novel multi-scale capsule network", 2018).

For CIFAR-10: [B,3,32,32] -> conv [B,256,20,20] -> three branches of one, two and three layers give
6x6x30 capsules each, of 4, 8 and 12 dimensions -> capsule dropout -> classes [B,10,16].
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrize import register_parametrization

from capsctl.config.relatives import MSCapsNetConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, size_after
from capsctl.nn import BatchNorm2d, Conv2d, Stack, capsule_grid, drop_capsules


class PaddedTransforms(nn.Module):
    """Routing takes children of one size, so the shorter ones are padded with zeros. Only the
    rows of their transforms that meet a real value are weights."""

    def __init__(self, types: int, dims: list[int]) -> None:
        super().__init__()
        self.types, self.dims = types, dims

    def forward(self, *scales: Tensor) -> Tensor:
        """Each [positions,types,J,own D,E] -> [I,J,D,E]."""
        padded = [F.pad(own, (0, 0, 0, self.dims[-1] - own.shape[3])) for own in scales]
        return torch.cat(padded, dim=1).flatten(0, 1)

    def right_inverse(self, weight: Tensor) -> list[Tensor]:
        scales = weight.unflatten(0, (-1, len(self.dims), self.types)).unbind(1)
        return [own[..., :dim, :].clone() for own, dim in zip(scales, self.dims, strict=True)]


class MSCapsNet(VectorEncoder):
    def __init__(self, config: MSCapsNetConfig, spec: DataSpec) -> None:
        super().__init__()
        width, types, self.dropout = config.filters, config.primary_types, config.dropout
        self.dims = low, middle, high = [config.primary_dim * n // 3 for n in (1, 2, 3)]
        kernel = 13 if spec.size == (32, 32) else 9  # either gives the 20x20 map

        def apart(inputs: int, outputs: int) -> nn.Module:  # each type has layers of its own
            return nn.Conv2d(types * inputs, types * outputs, 3, groups=types)

        def ending(dim: int) -> list[nn.Module]:
            return [BatchNorm2d(types * 16), nn.Tanh(), apart(16, dim)]

        self.conv1 = Conv2d(spec.channels, width, kernel)
        branches = [
            Stack(Conv2d(width, types * low, 9, 2)),
            Stack(Conv2d(width, types * 16, 5, 2), *ending(middle)),
            Stack(Conv2d(width, types * 32, 3, 2, 1), nn.ReLU(), apart(32, 16), *ending(high)),
        ]
        self.branches = nn.ModuleList(branches)
        self.add_routing(config, spec, size_after(spec.size, (kernel, 1, 0), (9, 2, 0)), 3 * types)
        register_parametrization(self.routing[0], "weight", PaddedTransforms(types, self.dims))

    def forward(self, images: Tensor) -> Output:
        features = self.conv1(images, relu=True)
        scales = [
            F.pad(capsule_grid(branch(features), dim), (0, self.dims[-1] - dim))
            for branch, dim in zip(self.branches, self.dims, strict=True)
        ]
        children = torch.cat(scales, dim=3).flatten(1, 3)
        return self.route(drop_capsules(children, self.dropout, self.training))

"""DCNet++ (Phaye, Sikka, Dhall and Bathula, "Dense and diverse capsule networks", 2018).

Three of DCNet's levels follow one another. Each routes its capsules to the classes, and a fourth
head routes those of all three together. For CIFAR-10:

    [B,3,32,32] -> level 1: 14x14x12 capsules of 8 -> [B,10,16]
                -> level 2:   5x5x12               -> [B,10,12]
                -> level 3:   2x2x12               -> [B,10,10]
                   all 2,700 of them               -> [B,10,16]    joined: [B,10,54]
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl import ops
from capsctl.config.relatives import DCNetPlusConfig
from capsctl.data.spec import DataSpec
from capsctl.models.base import Output, VectorEncoder, chosen_squash, plain_output, size_after
from capsctl.models.dcnet import dense_level
from capsctl.nn import capsule_grid

_KERNELS = (5, 5, 3)  # of each level's last convolution, which has a stride of 2


class LevelHead(VectorEncoder):
    """Routes one level's capsules [B,I,D] to class capsules of its own."""

    def forward(self, children: Tensor) -> Output:
        return self.route(children)


class DCNetPlus(VectorEncoder):
    """Three levels of primary capsules, from fine to coarse, and four heads that each learn."""

    def __init__(self, config: DCNetPlusConfig, spec: DataSpec) -> None:
        super().__init__()
        types, self.dim = config.primary_types, config.primary_dim
        self.squash = chosen_squash(config) or ops.squash
        self.levels, self.level_heads = nn.ModuleList(), nn.ModuleList()
        self.grids: list[tuple[int, int]] = []
        channels, geometry = spec.channels, []
        for kernel, class_dim in zip(_KERNELS, config.level_dims, strict=True):
            self.levels.append(dense_level(config, channels, kernel))
            channels = types * self.dim
            geometry.append((kernel, 2, 0))
            grid = size_after(spec.size, *geometry)
            self.grids.append(grid)
            head = LevelHead()
            head.add_routing(config.model_copy(update={"class_dim": class_dim}), spec, grid, types)
            self.level_heads.append(head)

        finest, *coarser = self.grids
        self.add_routing(config, spec, finest, types, more_positions=sum(map(math.prod, coarser)))
        self.head_dims = [*config.level_dims, config.class_dim]
        self.class_dim = sum(self.head_dims)

    def forward(self, images: Tensor) -> Output:
        features, children = images, []
        for level in self.levels:
            features = level(features)
            children.append(capsule_grid(features, self.dim, self.squash).flatten(1, 3))
            features = features.relu()  # the next level reads these, and not the capsules

        # This head goes first, as `inspect` studies the first layer that routes.
        merged = self.route(torch.cat(children, dim=1))
        outputs = [head(own) for head, own in zip(self.level_heads, children, strict=True)]
        outputs.append(merged)
        capsules = torch.cat([out.capsules for out in outputs], dim=2)
        if merged.logits is not None:  # the router scores its capsules by logits, not by length
            logits = torch.stack([out.logits for out in outputs]).mean(0)
            return plain_output(logits, self._spec)._replace(capsules=capsules)
        # Four capsules side by side can be 2 long. Half of that is a score, in the same order.
        return Output(ops.length(capsules) / math.sqrt(len(outputs)), capsules)

    def outputs_of_heads(self, output: Output) -> list[Output]:
        """Take the joined capsules apart again, as each of the four heads has its own loss."""
        assert output.capsules is not None
        heads = [head for head in (*self.level_heads, self) if isinstance(head, VectorEncoder)]
        parts = output.capsules.split(self.head_dims, dim=2)
        return [head.score_capsules(part) for head, part in zip(heads, parts, strict=True)]

    def on_grid(self, values: Tensor) -> Tensor:
        """Sum values [I,J] at each place of the first level's grid, as [rows,columns,J].

        A value of a coarser level is shared among the places of the level before that it reads.
        """
        positions = [math.prod(grid) for grid in self.grids]
        by_level = values.unflatten(0, (sum(positions), -1)).sum(1).split(positions)
        maps = [  # [J,1,rows,columns] for each level
            level.T.reshape(-1, 1, *grid) for level, grid in zip(by_level, self.grids, strict=True)
        ]
        for level in (2, 1):
            kernel, finer = _KERNELS[level], maps[level - 1]
            even_shares = values.new_full((1, 1, kernel, kernel), 1 / kernel**2)
            # A stride of 2 may leave the last row or column unread.
            unread = [(side - kernel) % 2 for side in finer.shape[2:]]
            spread = F.conv_transpose2d(maps[level], even_shares, stride=2, output_padding=unread)
            maps[level - 1] = finer + spread
        return maps[0][:, 0].permute(1, 2, 0)

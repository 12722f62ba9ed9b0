"""The set transformer (Lee et al. 2019) of a stacked capsule autoencoder.

B sets of M members, each with a presence in [0, 1], become K vectors.
"""

import math

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries: Tensor, members: Tensor, penalty: Tensor) -> Tensor:
        """queries [B or 1,K,D], members [B,M,D], and what each member's scores lose, [B,M]."""
        q, k, v = (
            x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for x in (self.query(queries), self.key(members), self.value(members))
        )
        scores = q @ k.transpose(2, 3) / math.sqrt(q.shape[-1]) - penalty[:, None, None]
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, members: Tensor, presence: Tensor, penalty: Tensor) -> Tensor:
        attended = members + self.attention(members, members, penalty)
        members = self.norm1(attended * presence[..., None])
        return self.norm2(members + self.mlp(members))


class SetTransformer(nn.Module):
    """With the authors' `hard` mask, only the most present members are attended to. Without it,
    each is weighed by its presence."""

    def __init__(
        self,
        features: int,
        blocks: int,
        heads: int,
        width: int,
        outputs: int,
        out_width: int,
        hard: bool,
    ) -> None:
        super().__init__()
        self.hard = hard
        self.embed = nn.Linear(features, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(blocks))
        self.widen = nn.Linear(width, out_width)
        self.queries = nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, out_width)))
        self.pool = Attention(out_width, heads)

    def forward(self, members: Tensor, presence: Tensor) -> Tensor:
        """[B,M,features], [B,M] -> [B,K,out_width]"""
        penalty = (1 - presence) * 1e32 if self.hard else -(presence + 1e-6).log()
        members = self.embed(members)
        for block in self.blocks:
            members = block(members, presence, penalty)
        return self.pool(self.queries[None], self.widen(members), penalty)

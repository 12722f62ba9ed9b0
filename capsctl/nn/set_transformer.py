"""The set transformer (Lee et al. 2019) of a stacked capsule autoencoder.

It turns each of B sets into K vectors. A set has M members of D values, each with a presence
between 0 and 1.
"""

import math

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    """Multi-head attention over the members of a set, with `heads` heads that share `width`."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def _by_head(self, values: Tensor) -> Tensor:
        """Split [B,N,D] among the heads, as [B,heads,N,D/heads]."""
        return values.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def forward(self, queries: Tensor, members: Tensor, penalty: Tensor) -> Tensor:
        """Return what each of the `queries` [B or 1,K,D] reads from `members` [B,M,D]: [B,K,D].

        The `penalty` [B,M] is taken from a member's scores, so that absent ones are ignored.
        """
        q, k, v = self.query(queries), self.key(members), self.value(members)
        q, k, v = self._by_head(q), self._by_head(k), self._by_head(v)
        scores = q @ k.transpose(2, 3) / math.sqrt(q.shape[-1])  # [B,heads,K,M]
        weights = (scores - penalty[:, None, None]).softmax(-1)
        joined = (weights @ v).transpose(1, 2).flatten(2)  # [B,K,D]
        return self.out(joined)


class Block(nn.Module):
    """A transformer block, in which the members of a set attend to one another."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)

    def forward(self, members: Tensor, presence: Tensor, penalty: Tensor) -> Tensor:
        """Update members [B,M,D], given each one's presence and attention penalty [B,M]."""
        attended = members + self.attention(members, members, penalty)
        members = self.norm1(attended * presence[..., None])
        return self.norm2(members + self.mlp(members))


class SetTransformer(nn.Module):
    """A transformer that sums up a set, whatever its order, in a fixed number of vectors.

    Args:
        features: The number of values in a member.
        blocks: The number of self-attention blocks.
        heads: The number of heads in each attention.
        width: The number of values in a member inside the blocks.
        outputs: K, the number of vectors that come out. Each has a learned query.
        out_width: The number of values in each of those.
        hard: Whether only the most present members are attended to, as in the authors' code. If
            not, each is weighed by its presence.
    """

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
        """Sum up members [B,M,features] and their presences [B,M] as [B,K,out_width]."""
        # The hard penalty is so large that only the most present members survive the softmax. The
        # soft one multiplies each member's attention by its presence.
        penalty = (1 - presence) * 1e32 if self.hard else -(presence + 1e-6).log()
        members = self.embed(members)
        for block in self.blocks:
            members = block(members, presence, penalty)
        return self.pool(self.queries[None], self.widen(members), penalty)

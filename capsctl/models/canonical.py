"""Canonical capsules (Sun et al. 2021): the parts and the pose of a point cloud, without labels.

B clouds of P points in D dimensions; K parts, with descriptors of C values. Points are columns.

[B,D,P] -> attention [B,K,P] -> each part's pose [B,D,K] and descriptor [B,C,K]
-> the rotation into the canonical pose -> descriptors of the turned cloud -> a redrawn cloud.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from capsctl.config.pose_models import CanonicalConfig
from capsctl.data.draws import uniform
from capsctl.data.spec import DataSpec
from capsctl.models.autoencoder import Autoencoder
from capsctl.models.base import Output
from capsctl.ops.kernels import at_least_float32, without_autocast
from capsctl.ops.rotations import best_rotation, uniform_rotations

_GRID_DIM = 10  # values of each learned point that a decoder bends into place
_PAPERS_POINTS = 1024


def part_means(values: Tensor, attention: Tensor) -> Tensor:
    """Average the points' values [B,C,P] under each part's attention [B,K,P], giving [B,C,K]."""
    with without_autocast(values):
        totals = attention.sum(2)[:, None].clamp_min(1e-3)
        return at_least_float32(values) @ attention.transpose(1, 2) / totals


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Give the squared distance [B,M,N] of every point of [B,D,M] from every point of [B,D,N]."""
    lengths = first.square().sum(1)[:, :, None] + second.square().sum(1)[:, None]
    with without_autocast(first):
        return lengths.baddbmm(first.transpose(1, 2), second, alpha=-2)


def chamfer_distance(first: Tensor, second: Tensor) -> Tensor:
    """Add the mean squared distances [B] from each cloud's points to the other's nearest."""
    distances = squared_distances(first, second)
    return distances.min(1).values.mean(1) + distances.min(2).values.mean(1)


class Attention(nn.Conv1d):
    """Shares each point among K parts: features [B,C,P] give [B,K,P], which sums to 1 over K."""

    def __init__(self, width: int, parts: int) -> None:
        super().__init__(width, parts, 1)

    def forward(self, features: Tensor) -> Tensor:
        return at_least_float32(super().forward(features)).softmax(1)


class ContextNorm(nn.Module):
    """Attentive context normalisation: standardises features [B,C,P] within soft groups of points.

    All other layers see one point at a time, so this is how a point learns of the cloud's shape.
    """

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.attention = Attention(width, groups)

    def forward(self, features: Tensor) -> Tensor:
        attention, features = self.attention(features), at_least_float32(features)
        mean = part_means(features, attention)  # [B,C,K]
        variance = (part_means(features * features, attention) - mean * mean).relu()
        scale = (variance + 1e-3).rsqrt()
        # Each point's blend of (features - mean) * scale over the groups, without a [B,C,K,P].
        with without_autocast(features):
            return features * (scale @ attention) - (mean * scale) @ attention


class PointEncoder(nn.Module):
    """Gives the points [B,D,P] their features [B,C,P], and their attention [B,K,P]."""

    def __init__(self, dimensions: int, config: CanonicalConfig, attends: bool = True) -> None:
        super().__init__()
        width, parts = config.width, config.capsules

        def layer(inputs: int) -> nn.Module:
            linear = nn.Conv1d(inputs, width, 1)
            return nn.Sequential(
                linear, ContextNorm(width, parts), nn.BatchNorm1d(width), nn.ReLU(inplace=True)
            )

        self.first = layer(dimensions)
        self.blocks = nn.ModuleList(
            nn.Sequential(layer(width), layer(width)) for _ in range(config.blocks)
        )
        # The authors' second encoder has this layer too, and never uses it. It is kept, frozen,
        # so that the model has their number of parameters.
        self.attention = Attention(width, parts).requires_grad_(attends)

    def forward(self, points: Tensor) -> Tensor:
        features = self.first(points)
        for block in self.blocks:
            features = features + block(features)
        return features


class PartDecoders(nn.Module):
    """Draws M points [B,D,K,M] around each part's pose, from the descriptors [B,C,K].

    Each part has an MLP of its own. A convolution in K groups runs all of them at once.
    """

    def __init__(self, dimensions: int, points: int, config: CanonicalConfig) -> None:
        super().__init__()
        parts, inputs = config.capsules, _GRID_DIM + config.width
        self.grid = nn.Parameter(torch.rand(parts, _GRID_DIM, max(1, points // parts)))
        self.layers = nn.Sequential()
        for width in config.decoder_widths:
            self.layers.append(nn.Conv1d(parts * inputs, parts * width, 1, groups=parts))
            self.layers.append(nn.BatchNorm1d(parts * width))
            self.layers.append(nn.ReLU(inplace=True))
            inputs = width
        self.layers.append(nn.Conv1d(parts * inputs, parts * dimensions, 1, groups=parts))

    def forward(self, descriptors: Tensor) -> Tensor:
        count, (parts, _, points) = descriptors.shape[0], self.grid.shape
        repeated = descriptors.transpose(1, 2)[..., None].expand(-1, -1, -1, points)  # [B,K,C,M]
        inputs = torch.cat([self.grid.expand(count, -1, -1, -1), repeated], dim=2)
        # The clouds' points lie side by side, [1,K*values,B*M], which makes for large products.
        drawn = self.layers(inputs.permute(1, 2, 0, 3).reshape(1, -1, count * points))
        return at_least_float32(drawn).tanh().view(parts, -1, count, points).permute(2, 1, 0, 3)


class Parts(NamedTuple):
    """How a cloud is split up."""

    attention: Tensor  # [B,K,P]
    poses: Tensor  # [B,D,K]: the middle of each part
    descriptors: Tensor  # [B,C,K]


class Canonical(NamedTuple):
    """A cloud in its canonical pose, which is `rotation @ points + translation`."""

    rotation: Tensor  # [B,D,D]
    translation: Tensor  # [B,D,1]
    points: Tensor  # [B,D,P]
    parts: Parts  # with the poses and the descriptors of the moved cloud
    targets: Tensor  # [B,D,K]: where the poses should have come to lie

    @property
    def features(self) -> Tensor:
        """Describe each shape [B,K*(C+D)], by its parts' descriptors and poses."""
        return torch.cat([self.parts.descriptors, self.parts.poses], dim=1).mT.flatten(1)


class CanonicalCapsules(Autoencoder):
    """Splits a cloud [B,D,1,P] into parts, turns it into a pose of its own choice, and redraws it.

    It learns from pairs of copies of one cloud, and knows only the rotation between the two.
    """

    def __init__(self, config: CanonicalConfig, spec: DataSpec) -> None:
        super().__init__()
        self.config, self.class_dim, self.weights = config, config.width, config.term_weights
        dimensions, hidden = spec.channels, config.capsules * config.width
        self.splitter = PointEncoder(dimensions, config)
        self.targets = nn.Sequential(
            nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, dimensions * config.capsules)
        )
        self.describer = PointEncoder(dimensions, config, attends=False)
        self.decoders = PartDecoders(dimensions, spec.size[1], config)

    def split(self, points: Tensor) -> Parts:
        """Find the parts of clouds [B,D,P]."""
        features = self.splitter(points)
        attention = self.splitter.attention(features)
        return Parts(attention, part_means(points, attention), part_means(features, attention))

    def canonicalize(self, points: Tensor, parts: Parts | None = None) -> Canonical:
        """Move clouds [B,D,P] so that their parts lie where their descriptors say they belong."""
        attention, poses, descriptors = parts or self.split(points)
        targets = at_least_float32(self.targets(descriptors.flatten(1))).view_as(poses)
        targets = targets - targets.mean(2, keepdim=True)
        middle = poses.mean(2, keepdim=True)
        with without_autocast(points):
            rotation = best_rotation(poses - middle, targets)
            translation = -rotation @ middle
            points, poses = rotation @ points + translation, rotation @ poses + translation
        moved = Parts(attention, poses, part_means(self.describer(points), attention))
        return Canonical(rotation, translation, points, moved, targets)

    def redraw(self, parts: Parts) -> Tensor:
        """Draw M points for each part, [B,D,K,M]."""
        return parts.poses[..., None] + self.decoders(parts.descriptors)

    def forward(self, clouds: Tensor) -> Output:
        found = self.canonicalize(clouds[:, :, 0])
        return Output(found.features, found.parts.descriptors.mT)

    def turned_copies(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Turn clouds [B,D,P] at random. Gives the rotations [B,D,D] and the copies."""
        draws = uniform(self.random_keys(points), 3, "copy")
        with without_autocast(points):
            turn = uniform_rotations(draws, points.shape[1])
            return turn, turn @ points

    def terms(self, clouds: Tensor, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Give each cloud's features, and its unweighted loss terms [B]."""
        points = clouds[:, :, 0]
        turn, copies = self.turned_copies(points)
        both = self.split(torch.cat([points, copies]))
        parts, of_copies = (Parts(*half) for half in zip(*(x.chunk(2) for x in both), strict=True))
        found = self.canonicalize(points, parts)

        with without_autocast(points):
            expected_poses = turn @ parts.poses
        # As if the cloud had the paper's number of points, so that one weight suits any number.
        sizes = _PAPERS_POINTS * parts.attention.mean(2)  # [B,K]
        spreads = part_means(points.square(), parts.attention) - parts.poses.square()  # [B,D,K]
        return found.features, {
            "equivariance": (expected_poses - of_copies.poses).square().sum(1).mean(1),
            "invariance": (parts.descriptors - of_copies.descriptors).square().mean((1, 2)),
            "equilibrium": sizes.var(1, correction=0),
            "localisation": spreads.sum((1, 2)),
            "canonical": (found.parts.poses - found.targets).square().sum(1).mean(1),
            "reconstruction": chamfer_distance(self.redraw(found.parts).flatten(2), found.points),
        }

    def lr_scales(self) -> dict[nn.Parameter, float]:
        """Freeze the layer that is never used."""
        return dict.fromkeys(self.describer.attention.parameters(), 0)

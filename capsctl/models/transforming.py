"""The transforming auto-encoder (Hinton, Krizhevsky and Wang 2011), where capsules began.

It gets an image and a motion, and must draw the moved image. The motion is applied to the capsules'
poses alone, so those have to say where things are.

B images, K capsules that never see one another, each with R recognition and G generation units.

[B,C,H,W] -> recognition units [B,K,R] -> presences [B,K] and poses [B,K,2 or 9] -> the moved poses
-> generation units [B,K,G] -> each capsule's picture times its presence, summed [B,C,H,W].
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from capsctl.config.data import AugmentConfig
from capsctl.config.pose_models import TransformingConfig
from capsctl.data.augment import random_affine
from capsctl.data.draws import uniform
from capsctl.data.geometry import on_background, warp
from capsctl.data.spec import DataSpec, check_shift
from capsctl.models.autoencoder import Autoencoder
from capsctl.models.base import Output
from capsctl.ops.kernels import at_least_float32, without_autocast

_AFFINE = AugmentConfig(rotate=20, scale=0.15, shear=0.2)  # the most that `motion=affine` adds
_POSE_UNIT = 2  # the pixels that 1 stands for, in the layers on both sides of a pose


class Motion(NamedTuple):
    """Takes each point p of an image to `maps @ p + shifts`, in pixels from the image's centre."""

    maps: Tensor  # [B,2,2]
    shifts: Tensor  # [B,2]: right and down

    @classmethod
    def shift(cls, shifts: Tensor) -> "Motion":
        """Make the motions that only shift."""
        return cls(torch.eye(2, device=shifts.device).expand(len(shifts), 2, 2), shifts)

    def after(self, first: "Motion") -> "Motion":
        """Give the motion that applies `first`, and then this one."""
        with without_autocast(self.maps):
            shifts = (self.maps @ first.shifts[..., None])[..., 0] + self.shifts
            return Motion(self.maps @ first.maps, shifts)


class CapsuleLinear(nn.Module):
    """Gives each of K capsules a dense layer of its own: [B,K,inputs] -> [B,K,outputs]."""

    def __init__(self, capsules: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(capsules, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(capsules, outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.einsum("bki,kio->bko", values, self.weight) + self.bias

    def weighted_sum(self, values: Tensor, weights: Tensor) -> Tensor:
        """Sum the capsules' outputs with `weights` [B,K], without ever holding all of them."""
        weighted = (weights[..., None] * values).flatten(1)
        return weighted @ self.weight.flatten(0, 1) + weights @ self.bias


class TransformingAutoencoder(Autoencoder):
    """Learns what a pose is from pairs of images with a known motion between them.

    Its `Output` has the presences as scores, and the poses as capsules. A pose is an x and a y in
    pixels, or a 3x3 matrix, row by row, whose columns are points in homogeneous coordinates.
    """

    def __init__(self, config: TransformingConfig, spec: DataSpec) -> None:
        super().__init__()
        check_shift("model.max_shift", math.ceil(config.max_shift), spec.size)
        self.config, self.size, self.fill = config, spec.size, spec.fill
        self.weights = {"image": 1.0}
        if config.equivariance_weight:  # it costs a second pass
            self.weights |= config.term_weights
        self.is_affine = config.motion == "affine"
        self.class_dim = 9 if self.is_affine else 2
        self.brightness = min(max(sum(spec.mean) / spec.channels, 0.01), 0.99)

        capsules, pixels = config.capsules, spec.channels * math.prod(spec.size)
        self.recognition = nn.Linear(pixels, capsules * config.recognition_units)
        self.presence = CapsuleLinear(capsules, config.recognition_units, 1)
        self.pose = CapsuleLinear(capsules, config.recognition_units, self.class_dim)
        self.generation = CapsuleLinear(capsules, self.class_dim, config.generation_units)
        self.picture = CapsuleLinear(capsules, config.generation_units, pixels)
        # Each generation unit starts as a step at a place of its own, and the pictures start faint.
        self.generation.weight.detach().mul_(3)
        self.generation.bias.detach().uniform_(-3, 3)
        self.picture.weight.detach().mul_(0.1)
        if self.is_affine:
            self.pose.bias.detach().copy_(torch.eye(3).flatten())

    def forward(self, images: Tensor) -> Output:
        units = _centred_sigmoid(self.recognition(images.flatten(1) - self.brightness))
        units = units.unflatten(1, (self.config.capsules, -1))  # [B,K,R]
        presences = at_least_float32(self.presence(units))[..., 0].sigmoid()
        poses = _POSE_UNIT * at_least_float32(self.pose(units))
        if self.is_affine:  # a homogeneous matrix has no scale, so its last row gets length 1
            poses = torch.cat([poses[..., :6], F.normalize(poses[..., 6:], dim=2)], dim=2)
        return Output(presences, poses)

    def recognize(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Give each capsule's presence [B,K] and its pose [B,K,2 or 9]."""
        presences, poses, _ = self(images)
        return presences, poses

    def moved_poses(self, poses: Tensor, motion: Motion) -> Tensor:
        """Add a shift to the poses, or multiply them by an affine motion, from the left."""
        if not self.is_affine:
            return poses + motion.shifts[:, None]
        top, last_row = poses.unflatten(2, (3, 3)).split([2, 1], dim=2)
        with without_autocast(poses):
            top = motion.maps[:, None] @ top + motion.shifts[:, None, :, None] * last_row
        return torch.cat([top, last_row], dim=2).flatten(2)

    def _generate(self, poses: Tensor) -> Tensor:
        return _centred_sigmoid(self.generation(poses / _POSE_UNIT))

    def draw(self, presences: Tensor, poses: Tensor) -> Tensor:
        """Draw images [B,C,H,W] from the capsules alone."""
        logits = at_least_float32(self.picture.weighted_sum(self._generate(poses), presences))
        # Outside the presences' gates, so that without any capsule the picture is not mid-grey.
        background = math.log(self.brightness / (1 - self.brightness))
        return (logits + background).sigmoid().unflatten(1, (-1, *self.size))

    def contributions(self, presences: Tensor, poses: Tensor) -> Tensor:
        """Give what each capsule adds to the drawing's logits, [B,K,C,H,W]."""
        each = presences[..., None] * self.picture(self._generate(poses))
        return each.unflatten(2, (-1, *self.size))

    def moved_images(self, images: Tensor, motion: Motion) -> Tensor:
        """Really move the images, by interpolating their pixels."""
        return on_background(lambda bare: warp(bare, *motion, self.size), images, self.fill)

    def random_shifts(self, keys: Tensor) -> Motion:
        """Draw a shift from each key [B]. It need not be of whole pixels."""
        return Motion.shift(self.config.max_shift * (2 * uniform(keys, 2, "shift").T - 1))

    def random_motions(self, keys: Tensor) -> Motion:
        """Draw a motion of the kind that this model learns, from each key [B]."""
        motion = self.random_shifts(keys)
        if self.is_affine:
            return motion._replace(maps=random_affine(keys, _AFFINE, self.size)[0])
        return motion

    def read_shifts(self, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """Tell from the poses alone how far the images `after` are shifted from those `before`.

        Gives the capsules' mean answer [B,2], weighted by presence, and each one's own [B,K,2].
        """
        (present, poses), (still_present, new_poses) = self.recognize(before), self.recognize(after)
        each = new_poses - poses
        if self.is_affine:  # a shift adds its multiples of the last row to the other two
            each = (each[..., :6].unflatten(2, (2, 3)) * poses[:, :, None, 6:]).sum(3)
        weights = F.normalize(present * still_present, p=1, dim=1)
        return (weights[..., None] * each).sum(1), each

    def terms(self, images: Tensor, batch_size: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Give the presences [B,K], and each image's unweighted loss terms [B]."""
        # The input is moved too. With centred digits, poses that never change would do.
        keys = self.random_keys(images)
        start, motion = self.random_motions(keys), self.random_motions(keys + 1)
        inputs = self.moved_images(images, start)
        targets = self.moved_images(images, motion.after(start))

        presences, poses = self.recognize(inputs)
        moved = self.moved_poses(poses, motion)
        terms = {"image": (self.draw(presences, moved) - targets).square().sum((1, 2, 3))}
        if "equivariance" in self.weights:
            terms["equivariance"] = (self.recognize(targets)[1] - moved).square().sum(2).mean(1)
        return presences, terms


def _centred_sigmoid(values: Tensor) -> Tensor:
    """Give a sigmoid less one half. The next layer can learn the same, and learns it sooner."""
    return values.sigmoid() - 0.5

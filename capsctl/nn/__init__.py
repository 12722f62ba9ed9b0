"""Capsule layers, decoders and losses: ordinary modules for use in any network."""

from capsctl.nn.capsule_maps import LocalCapsules, TransposedLocalCapsules
from capsctl.nn.capsules import (
    ConvCapsules,
    PrimaryCapsules,
    RoutedCapsules,
    capsule_grid,
    drop_capsules,
    pool_capsules,
)
from capsctl.nn.decoders import ClassIndependentDecoder, DeconvDecoder, DenseDecoder, mask_capsules
from capsctl.nn.losses import margin_loss, reconstruction_loss, spread_loss
from capsctl.nn.matrix_capsules import (
    ClassMatrixCapsules,
    ConvMatrixCapsules,
    MatrixCapsules,
    PrimaryMatrixCapsules,
)
from capsctl.nn.routers.base import Router
from capsctl.nn.signal_capsules import PrimaryCapsules1d
from capsctl.nn.tunable import BatchNorm2d, Conv2d, MaxPool2d, Stack, set_kernels

__all__ = [
    "BatchNorm2d",
    "ClassIndependentDecoder",
    "ClassMatrixCapsules",
    "Conv2d",
    "ConvCapsules",
    "ConvMatrixCapsules",
    "DeconvDecoder",
    "DenseDecoder",
    "LocalCapsules",
    "MatrixCapsules",
    "MaxPool2d",
    "PrimaryCapsules",
    "PrimaryCapsules1d",
    "PrimaryMatrixCapsules",
    "RoutedCapsules",
    "Router",
    "Stack",
    "TransposedLocalCapsules",
    "capsule_grid",
    "drop_capsules",
    "margin_loss",
    "mask_capsules",
    "pool_capsules",
    "reconstruction_loss",
    "set_kernels",
    "spread_loss",
]

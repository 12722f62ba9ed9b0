"""Capsule operations on plain tensors: each a reference form, with its tuned forms beside it."""

from capsctl.ops.convolution import batch_norm, conv2d, max_pool2d
from capsctl.ops.kernels import Kernels
from capsctl.ops.routing import attention_routing, dynamic_routing
from capsctl.ops.vectors import exponential_squash, length, squash

__all__ = [
    "Kernels",
    "attention_routing",
    "batch_norm",
    "conv2d",
    "dynamic_routing",
    "exponential_squash",
    "length",
    "max_pool2d",
    "squash",
]

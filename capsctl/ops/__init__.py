"""Capsule operations on plain tensors: each a reference form, with its tuned forms beside it."""

from capsctl.ops.convolution import batch_norm, conv2d, max_pool2d
from capsctl.ops.kernels import Kernels
from capsctl.ops.routing import agreeing_sum, attention_routing, dynamic_routing, sum_of_votes
from capsctl.ops.vectors import exponential_squash, length, squash

__all__ = [
    "Kernels",
    "agreeing_sum",
    "attention_routing",
    "batch_norm",
    "conv2d",
    "dynamic_routing",
    "exponential_squash",
    "length",
    "max_pool2d",
    "squash",
    "sum_of_votes",
]

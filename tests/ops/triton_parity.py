"""Compare the Triton routing kernel with the reference on a device: `triton_parity.py cpu|cuda`.

A script, because Triton reads TRITON_INTERPRET when it is first imported.
"""

import itertools
import sys

import torch

from capsctl import ops
from capsctl.ops.backends.routing_triton import routing_pass


def largest_error(route, tensors):
    leaves = [tensor for tensor in tensors if tensor is not None]
    found, expected = route("tuned"), route("reference")
    upstream = torch.randn_like(expected)
    gradients = [torch.autograd.grad(v, leaves, upstream) for v in (found, expected)]
    pairs = [(found, expected), *zip(*gradients, strict=True)]
    return torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max().item()


def check(shape, has_priors, has_bias, spare, attention):
    b, i, j, d, e = shape
    sizes = [(b, i, d), (i, j, d, e), has_priors and (i, j), has_bias and (j, e)]
    tensors = [
        (0.5 * torch.randn(s, device=sys.argv[1])).requires_grad_() if s else None for s in sizes
    ]
    u, weight, priors, bias = tensors

    def route(kernels):
        shared = {"priors": priors, "kernels": kernels, "routing_pass": routing_pass}
        if attention:
            return ops.attention_routing(u, weight, **shared)
        return ops.dynamic_routing(u, weight, 3, bias=bias, none_of_the_above=spare, **shared)

    print(largest_error(route, tensors))


torch.manual_seed(0)
for variant in itertools.product([False, True], repeat=3):
    check((3, 11, 3, 6, 5), *variant, attention=False)
check((35, 9, 2, 8, 16), True, True, True, attention=False)
check((1, 5, 2, 17, 20), False, False, False, attention=False)
for priors in (False, True):
    check((3, 11, 3, 6, 5), priors, False, False, attention=True)

"""Compare the Triton kernels with their references, and print each largest error.

`triton_parity.py cpu` runs them in Triton's interpreter, in float32, and `triton_parity.py cuda` on
a GPU, in bfloat16. It is a script because Triton reads TRITON_INTERPRET when it is first imported.
"""

import itertools
import sys
from functools import partial

import torch

from capsctl import ops
from capsctl.ops.backends.triton import rules
from capsctl.ops.kernels import Policy
from capsctl.ops.samples import Case, Operation

DEVICE = torch.device(sys.argv[1])
DTYPE = torch.float32 if DEVICE.type == "cpu" else torch.bfloat16


def check(run, *shapes):
    operation = Operation("", run, shapes, shapes)
    case = Case("", operation, Policy("tuned", triton=True, compiled=False), DEVICE, DTYPE)
    print(case.error() / case.tolerance)


def check_dynamic(shape, has_priors, has_bias, none_of_the_above):
    b, i, j, d, e = shape
    more = {"priors": (i, j)} if has_priors else {}
    more |= {"bias": (j, e)} if has_bias else {}

    def run(u, weight, *tensors, kernels):
        options = dict(zip(more, tensors, strict=True), none_of_the_above=none_of_the_above)
        return ops.dynamic_routing(u, weight, 3, kernels=kernels, **options)

    check(run, (b, i, d), (i, j, d, e), *more.values())


def attention(u, weight, priors=None, *, kernels):
    return ops.attention_routing(u, weight, priors=priors, kernels=kernels)


if DEVICE.type == "cpu":
    rules._is_allowed = lambda at: at.policy.triton
for variant in [(False, False, False), (True, False, True), (False, True, True)]:
    check_dynamic((3, 11, 3, 6, 5), *variant)
check_dynamic((131, 9, 2, 8, 16), True, True, False)  # several blocks of images
check_dynamic((1, 5, 2, 17, 20), False, False, False)
check(attention, (3, 11, 6), (11, 3, 6, 5))
check(attention, (3, 11, 6), (11, 3, 6, 5), (11, 3))
check(ops.agreeing_sum, (3, 11, 6), (11, 3, 6, 5), (3, 3, 5))
for channels, (stride, padding, relu) in itertools.product([3, 9], [(1, 0, True), (3, 2, False)]):
    convolve = partial(ops.conv2d, stride=stride, padding=padding, relu=relu and channels == 3)
    check(convolve, (3, channels, 8, 7), (5, channels, 5, 5), (5,))
check(ops.conv2d, (2, 2, 10, 9), (3, 2, 9, 9))  # more taps than one tile holds, and no bias

"""A network's first convolution, as a product of the image's patches with the filters.

Its few input channels make it cheap to compute, so its cost is in moving its large output. These
kernels write that once, with the bias and the ReLU, and read it once for all the gradients.

B images; C input and O output channels; K x K filters, which are N = K*K*C numbers each. In memory:
x [B,H,W,C], weight [O,N], out [B,OH,OW,O]. A tile has BP output pixels and BO output channels.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

FORWARD = {"BP": 64, "BO": 256, "BN": 32, "num_warps": 8, "num_stages": 2}
BACKWARD = {"BP": 64, "BO": 128, "BN": 128, "num_warps": 8, "num_stages": 3}
BACKWARD_GROUPS = 64  # of pixels, each summed by its own programs


@triton.jit
def _patches(
    X, pixel, tap, PIXELS,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, OH: tl.constexpr, OW: tl.constexpr,
    K: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
):  # fmt: skip
    """Return what these taps [BN] of a filter see at these output pixels [BP], as [BP,BN]."""
    pixel, tap = pixel[:, None], tap[None, :]
    y = (pixel // OW) % OH * STRIDE - PADDING + tap // (K * C)
    x = pixel % OW * STRIDE - PADDING + (tap // C) % K
    exists = (pixel < PIXELS) & (tap < K * K * C)
    if PADDING > 0:
        exists &= (y >= 0) & (y < H) & (x >= 0) & (x < W)
    return tl.load(X + ((pixel // (OH * OW) * H + y) * W + x) * C + tap % C, exists, 0.0)


@triton.jit
def forward_kernel(
    X, WEIGHT, BIAS, Y, PIXELS,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, OH: tl.constexpr, OW: tl.constexpr,
    OUT: tl.constexpr, K: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    HAS_BIAS: tl.constexpr, RELU: tl.constexpr,
    BP: tl.constexpr, BO: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """Write one tile of the output."""
    pixel = tl.program_id(0) * BP + tl.arange(0, BP)
    out = tl.program_id(1) * BO + tl.arange(0, BO)[None, :]
    y = tl.zeros((BP, BO), tl.float32)
    for start in range(0, K * K * C, BN):
        tap = start + tl.arange(0, BN)
        patches = _patches(X, pixel, tap, PIXELS, H, W, C, OH, OW, K, STRIDE, PADDING)
        exists = (out < OUT) & (tap[:, None] < K * K * C)
        weight = tl.load(WEIGHT + out * (K * K * C) + tap[:, None], exists, 0.0)
        y = tl.dot(patches, weight, y, input_precision="ieee")
    if HAS_BIAS:
        y += tl.load(BIAS + out, out < OUT, 0.0)
    if RELU:
        y = tl.maximum(y, 0.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(Y + pixel[:, None] * OUT + out, y, (pixel[:, None] < PIXELS) & (out < OUT))


@triton.jit
def backward_kernel(
    X, GRAD, Y, SHARES, PIXELS,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr, OH: tl.constexpr, OW: tl.constexpr,
    OUT: tl.constexpr, K: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    RELU: tl.constexpr, BP: tl.constexpr, BO: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """Write one group of pixels' share of the gradients [N+1,O]. The last row is the bias's."""
    group, groups = tl.program_id(0), tl.num_programs(0)
    out = tl.program_id(1) * BO + tl.arange(0, BO)[None, :]
    tap = tl.program_id(2) * BN + tl.arange(0, BN)
    share = tl.zeros((BN, BO), tl.float32)
    for start in range(group * BP, PIXELS, groups * BP):
        pixel = start + tl.arange(0, BP)
        at, exists = pixel[:, None] * OUT + out, (pixel[:, None] < PIXELS) & (out < OUT)
        grad = tl.load(GRAD + at, exists, 0.0)
        if RELU:
            grad = tl.where(tl.load(Y + at, exists, 0.0) > 0, grad, 0.0).to(grad.dtype)
        patches = _patches(X, pixel, tap, PIXELS, H, W, C, OH, OW, K, STRIDE, PADDING)
        # The bias is one more tap, which always sees a 1.
        patches = tl.where(tap[None, :] == K * K * C, 1.0, patches).to(grad.dtype)
        share = tl.dot(tl.trans(patches), grad, share, input_precision="ieee")
    at = (group * (K * K * C + 1) + tap[:, None]) * OUT + out
    tl.store(SHARES + at, share, (tap[:, None] <= K * K * C) & (out < OUT))


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1).contiguous()


def _sizes(x: Tensor, weight: Tensor, out: Tensor, stride: int, padding: int) -> tuple[int, ...]:
    """Return the kernels' arguments from PIXELS to PADDING."""
    images, channels, height, width = x.shape
    _, outputs, rows, columns = out.shape
    pixels, kernel = images * rows * columns, weight.shape[2]
    return pixels, height, width, channels, rows, columns, outputs, kernel, stride, padding


def forward(
    out: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    relu: bool,
) -> Tensor:
    """Fill `out` [B,O,OH,OW], which is channels-last, with the convolution of x [B,C,H,W]."""
    sizes = _sizes(x, weight, out, stride, padding)
    grid = (triton.cdiv(sizes[0], FORWARD["BP"]), triton.cdiv(len(weight), FORWARD["BO"]))
    tensors = (_channels_last(x), _channels_last(weight), x if bias is None else bias, out)
    with torch.cuda.device_of(x):
        forward_kernel[grid](*tensors, *sizes, HAS_BIAS=bias is not None, RELU=relu, **FORWARD)
    return out


def backward(
    grad: Tensor, out: Tensor | None, x: Tensor, weight: Tensor, stride: int, padding: int
) -> tuple[Tensor, Tensor]:
    """Return the gradients of the filters and the bias. `out` is given only after a ReLU."""
    outputs, channels, kernel, _ = weight.shape
    rows = kernel * kernel * channels + 1
    shares = x.new_empty(BACKWARD_GROUPS, rows, outputs, dtype=torch.float32)
    grid = len(shares), triton.cdiv(outputs, BACKWARD["BO"]), triton.cdiv(rows, BACKWARD["BN"])
    sizes = _sizes(x, weight, grad, stride, padding)
    grad = _channels_last(grad)
    tensors = (_channels_last(x), grad, grad if out is None else out, shares)
    with torch.cuda.device_of(x):
        backward_kernel[grid](*tensors, *sizes, RELU=out is not None, **BACKWARD)
    total = shares.sum(0)
    filters = total[:-1].view(kernel, kernel, channels, outputs).permute(3, 2, 0, 1)
    return filters, total[-1]

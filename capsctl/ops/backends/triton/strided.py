"""The gradient that a strided convolution sends back to its input.

With a large filter and no padding, most of an input pixel's taps reach no output. A program here
takes one input pixel of many images and visits only the taps that do, each as a matrix product.

B images; C input and O output channels; K x K filters. All tensors are channels-last in memory:
grad [B,OH,OW,O], weight [O,K,K,C], and the result dx [B,H,W,C].
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE = {"BB": 128, "BC": 128, "BO": 64, "num_warps": 4, "num_stages": 3}


@triton.jit
def _outputs_reached(position, OUTPUTS: tl.constexpr, K: tl.constexpr, STRIDE: tl.constexpr):
    """Return the first output whose window holds this position of an axis, and how many do."""
    first = tl.maximum(position - K + STRIDE, 0) // STRIDE
    last = tl.minimum(position // STRIDE, OUTPUTS - 1)
    return first, tl.maximum(last - first + 1, 0)


@triton.jit
def input_gradient_kernel(
    GRAD, WEIGHT, DX, B,
    H: tl.constexpr, W: tl.constexpr, C: tl.constexpr,
    OH: tl.constexpr, OW: tl.constexpr, OUT: tl.constexpr,
    K: tl.constexpr, STRIDE: tl.constexpr, PADDING: tl.constexpr,
    BB: tl.constexpr, BC: tl.constexpr, BO: tl.constexpr,
):  # fmt: skip
    """Write dx at one pixel, for BB images and BC channels, taking BO output channels at a time."""
    channel_blocks, output_blocks = tl.cdiv(C, BC), tl.cdiv(OUT, BO)
    channel = (tl.program_id(0) % channel_blocks) * BC + tl.arange(0, BC)
    place = tl.program_id(0) // channel_blocks
    pixel, image = place % (H * W), (place // (H * W)) * BB + tl.arange(0, BB)
    y, x = pixel // W + PADDING, pixel % W + PADDING
    top, rows = _outputs_reached(y, OH, K, STRIDE)
    left, columns = _outputs_reached(x, OW, K, STRIDE)

    dx = tl.zeros((BB, BC), tl.float32)
    for turn in range(rows * columns * output_blocks):  # one loop, so that loads run ahead
        tap, out = turn // output_blocks, (turn % output_blocks) * BO + tl.arange(0, BO)
        out_y, out_x = top + tap // columns, left + tap % columns
        grad_at = ((image[:, None] * OH + out_y) * OW + out_x) * OUT + out[None, :]
        grad = tl.load(GRAD + grad_at, (image[:, None] < B) & (out[None, :] < OUT), 0.0)
        tap_at = ((out[:, None] * K + y - out_y * STRIDE) * K + x - out_x * STRIDE) * C
        exists = (out[:, None] < OUT) & (channel[None, :] < C)
        weight = tl.load(WEIGHT + tap_at + channel[None, :], exists, 0.0)
        dx = tl.dot(grad, weight, dx, input_precision="ieee")
    dx_at = (image[:, None] * (H * W) + pixel) * C + channel[None, :]
    tl.store(DX + dx_at, dx, (image[:, None] < B) & (channel[None, :] < C))


def input_gradient(grad: Tensor, x: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """Return what `torch.nn.grad.conv2d_input` does, for a convolution of x [B,C,H,W]."""
    grad = grad.contiguous(memory_format=torch.channels_last)
    weight = weight.contiguous(memory_format=torch.channels_last)
    dx = torch.empty_like(x, memory_format=torch.channels_last)
    images, channels, height, width = x.shape
    _, outputs, rows, columns = grad.shape
    programs = triton.cdiv(images, TILE["BB"]) * height * width * triton.cdiv(channels, TILE["BC"])
    geometry = (height, width, channels, rows, columns, outputs, weight.shape[2], stride, padding)
    with torch.cuda.device_of(x):
        input_gradient_kernel[(programs,)](grad, weight, dx, images, *geometry, **TILE)
    return dx

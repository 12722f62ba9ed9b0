"""`routing_blocked.routing_pass` as fused Triton kernels, forward and backward.

One program holds a few children of a few images in registers and loops over the parents twice:
once for the softmax's normaliser, and once to use the couplings. Sums across programs are atomic,
so their order, and the last bits of the result, vary from run to run.

u [I,D,B], weight [J,E,I,D], a and s [J,E,B], priors [J,I]; all contiguous float32.
A block has BI children padded to PD dimensions, PE parent dimensions and BB images.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from capsctl.ops.backends.operator import Tensors
from capsctl.ops.backends.routing_blocked import define_pass

# With the defaults, the backward kernel runs out of registers and spills into memory.
BACKWARD_OPTIONS = {"num_warps": 8, "num_stages": 1}


@triton.jit
def _block(
    CHILDREN, D, E, B, BI: tl.constexpr, PD: tl.constexpr, PE: tl.constexpr, BB: tl.constexpr
):
    """This program's children, and its offsets and masks in u, in one parent's weight and in a."""
    first = tl.program_id(0).to(tl.int64) * BI
    row = tl.arange(0, BI * PD)
    child, dim = first + row // PD, row % PD
    flat, real = child * D + dim, (child < CHILDREN) & (dim < D)
    image, e = tl.program_id(1) * BB + tl.arange(0, BB), tl.arange(0, PE).to(tl.int64)
    u_at, u_ok = flat[:, None] * B + image[None, :], real[:, None] & (image < B)[None, :]
    w_at, w_ok = e[:, None] * CHILDREN * D + flat[None, :], (e < E)[:, None] & real[None, :]
    a_at, a_ok = e[:, None] * B + image[None, :], (e < E)[:, None] & (image < B)[None, :]
    return first + tl.arange(0, BI), u_at, u_ok, w_at, w_ok, a_at, a_ok


@triton.jit
def _project(w, a, u, BI: tl.constexpr, PD: tl.constexpr, BB: tl.constexpr):
    """W a [BI,PD,BB], and vote . a [BI,BB]."""
    wa = tl.reshape(tl.dot(tl.trans(w), a, input_precision="ieee"), (BI, PD, BB))
    return wa, tl.sum(wa * u, axis=1)


@triton.jit
def forward_kernel(
    U, W, A, PRIORS, S, CHILDREN, D, E, B,
    J: tl.constexpr, HAS_PRIORS: tl.constexpr, SPARE: tl.constexpr,
    BI: tl.constexpr, PD: tl.constexpr, PE: tl.constexpr, BB: tl.constexpr,
):  # fmt: skip
    child, u_at, u_ok, w_at, w_ok, a_at, a_ok = _block(CHILDREN, D, E, B, BI, PD, PE, BB)
    u = tl.reshape(tl.load(U + u_at, u_ok, 0.0), (BI, PD, BB))
    # "None of the above" is a logit of 0 that the running softmax starts from.
    peak = tl.full((BI, BB), 0.0 if SPARE else -1e30, tl.float32)
    total = tl.full((BI, BB), 1.0 if SPARE else 0.0, tl.float32)
    for sweep in tl.static_range(2):
        for j in range(J):
            w = tl.load(W + j * E * CHILDREN * D + w_at, w_ok, 0.0)
            logit = _project(w, tl.load(A + j * E * B + a_at, a_ok, 0.0), u, BI, PD, BB)[1]
            if HAS_PRIORS:
                logit += tl.load(PRIORS + j * CHILDREN + child, child < CHILDREN, 0.0)[:, None]
            if sweep == 0:
                new_peak = tl.maximum(peak, logit)
                total = total * tl.exp(peak - new_peak) + tl.exp(logit - new_peak)
                peak = new_peak
            else:
                c = tl.exp(logit - peak) / total
                cu = tl.reshape(c[:, None, :] * u, (BI * PD, BB))
                s = tl.dot(w, cu, input_precision="ieee")
                tl.atomic_add(S + j * E * B + a_at, s, a_ok, sem="relaxed")


@triton.jit
def backward_kernel(
    U, W, A, PRIORS, DS, DU, DW, DA, DPRIORS, CHILDREN, D, E, B,
    J: tl.constexpr, HAS_PRIORS: tl.constexpr, SPARE: tl.constexpr,
    BI: tl.constexpr, PD: tl.constexpr, PE: tl.constexpr, BB: tl.constexpr,
):  # fmt: skip
    child, u_at, u_ok, w_at, w_ok, a_at, a_ok = _block(CHILDREN, D, E, B, BI, PD, PE, BB)
    u = tl.reshape(tl.load(U + u_at, u_ok, 0.0), (BI, PD, BB))
    peak = tl.full((BI, BB), 0.0 if SPARE else -1e30, tl.float32)
    total = tl.full((BI, BB), 1.0 if SPARE else 0.0, tl.float32)
    weighted = tl.zeros((BI, BB), tl.float32)  # the sum over parents of c * dc, times `total`
    du = tl.zeros((BI, PD, BB), tl.float32)
    for sweep in tl.static_range(2):
        for j in range(J):
            w = tl.load(W + j * E * CHILDREN * D + w_at, w_ok, 0.0)
            a = tl.load(A + j * E * B + a_at, a_ok, 0.0)
            ds = tl.load(DS + j * E * B + a_at, a_ok, 0.0)
            wa, logit = _project(w, a, u, BI, PD, BB)
            wds, dc = _project(w, ds, u, BI, PD, BB)
            if HAS_PRIORS:
                logit += tl.load(PRIORS + j * CHILDREN + child, child < CHILDREN, 0.0)[:, None]
            if sweep == 0:
                new_peak = tl.maximum(peak, logit)
                shrink, term = tl.exp(peak - new_peak), tl.exp(logit - new_peak)
                total, weighted = total * shrink + term, weighted * shrink + term * dc
                peak = new_peak
            else:
                c = tl.exp(logit - peak) / total
                dlogit = c * (dc - weighted / total)
                du += c[:, None, :] * wds + dlogit[:, None, :] * wa
                cu = tl.reshape(c[:, None, :] * u, (BI * PD, BB))
                dwa = tl.reshape(dlogit[:, None, :] * u, (BI * PD, BB))
                dw = tl.dot(ds, tl.trans(cu), input_precision="ieee")
                dw += tl.dot(a, tl.trans(dwa), input_precision="ieee")
                da = tl.dot(w, dwa, input_precision="ieee")
                tl.atomic_add(DW + j * E * CHILDREN * D + w_at, dw, w_ok, sem="relaxed")
                tl.atomic_add(DA + j * E * B + a_at, da, a_ok, sem="relaxed")
                if HAS_PRIORS:
                    at = DPRIORS + j * CHILDREN + child
                    tl.atomic_add(at, tl.sum(dlogit, axis=1), child < CHILDREN, sem="relaxed")
    tl.store(DU + u_at, tl.reshape(du, (BI * PD, BB)), u_ok)


def block_sizes(dims: int, parent_dims: int) -> dict[str, int]:
    """Powers of two, and at least the 16 that `tl.dot` needs."""
    padded = triton.next_power_of_2(dims)
    return {
        "BI": max(1, 64 // padded),
        "PD": padded,
        "PE": max(16, triton.next_power_of_2(parent_dims)),
        "BB": 32,
    }


def _launch(kernel: Any, inputs: tuple[Any, ...], outputs: Tensors, **options: int) -> None:
    u, weight, a, priors, spare = inputs
    (children, dims, batch), (parents, parent_dims, _) = u.shape, a.shape
    sizes = block_sizes(dims, parent_dims)
    grid = (triton.cdiv(children, sizes["BI"]), triton.cdiv(batch, sizes["BB"]))
    tensors = (u, weight, a, u if priors is None else priors, *outputs)
    variant = {"J": parents, "HAS_PRIORS": priors is not None, "SPARE": spare}
    with torch.cuda.device_of(u):
        kernel[grid](*tensors, children, dims, parent_dims, batch, **variant, **sizes, **options)


def _forward(*inputs: Any) -> Tensors:
    s = torch.zeros_like(inputs[2])
    _launch(forward_kernel, inputs, [s])
    return [s]


def _backward(grads: Tensors, saved: Tensors, wanted: list[bool], *inputs: Any) -> Tensors:
    found = [grads[0].new_zeros(1) if x is None else torch.zeros_like(x) for x in inputs[:4]]
    _launch(backward_kernel, inputs, [grads[0].contiguous(), *found], **BACKWARD_OPTIONS)
    return found


OPERATOR = define_pass("triton_routing_pass", _forward, _backward)


def routing_pass(
    u: Tensor, weight: Tensor, a: Tensor, priors: Tensor | None, none_of_the_above: bool
) -> Tensor:
    if u.dtype != torch.float32 or weight.numel() >= 2**31:
        raise ValueError("the Triton kernel takes float32, and fewer than 2**31 weights")
    return OPERATOR(u, weight, a.contiguous(), priors, none_of_the_above)[0]

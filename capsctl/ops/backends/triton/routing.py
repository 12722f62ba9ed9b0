"""One routing pass on the tensor cores: `routing_blocked.routing_pass`, forward and backward.

One program holds a few children of many images in registers and sweeps over the parents twice:
once to find the softmax's normaliser, and once to use the couplings. The votes never exist. Sums
over children are atomic, so the last bits of the result vary from run to run.

B images, I children of D dimensions, J parents of E dimensions. In memory, all contiguous:
u [B,I,D] and weight [I,D,J,E] in half precision; a and s [J,E,B] and priors [J,I] in float32.

A program's tile has BB images and BI children, with D padded to PD and E to PE. Its columns are in
the order (dimension, child), so that one thread holds all that a child's dot product sums.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

FORWARD = {"images": 64, "columns": 64, "num_warps": 4, "num_stages": 3}
BACKWARD = {"images": 128, "columns": 64, "num_warps": 8, "num_stages": 2}


@triton.jit
def _tile(CHILDREN, BB: tl.constexpr, BI: tl.constexpr):
    """Return this program's block of images, those images [BB], and its first child."""
    child_blocks = tl.cdiv(CHILDREN, BI)
    block = (tl.program_id(0) // child_blocks).to(tl.int64)
    return block, block * BB + tl.arange(0, BB), (tl.program_id(0) % child_blocks) * BI


@triton.jit
def _children_at(image, first, B, CHILDREN, D: tl.constexpr, BI: tl.constexpr, PD: tl.constexpr):
    """Return the tile's offsets in u, and which of them exist, both [BB,BI,PD]."""
    child, dim = first + tl.arange(0, BI)[None, :, None], tl.arange(0, PD)[None, None, :]
    image = image[:, None, None]
    return (image * CHILDREN + child) * D + dim, (image < B) & (child < CHILDREN) & (dim < D)


@triton.jit
def _weights_at(
    first, CHILDREN, D: tl.constexpr, J: tl.constexpr, E: tl.constexpr,
    BI: tl.constexpr, PD: tl.constexpr, PE: tl.constexpr,
):  # fmt: skip
    """Return the offsets of the first parent's weights, and which exist, both [PD*BI,PE]."""
    column, e = tl.arange(0, PD * BI)[:, None], tl.arange(0, PE)[None, :]
    child, dim = first + column % BI, column // BI
    return (child * D + dim) * (J * E) + e, (child < CHILDREN) & (dim < D) & (e < E)


@triton.jit
def _parents_at(image, B, E: tl.constexpr, PE: tl.constexpr):
    """Return the offsets of the first parent in a or s, and which exist, both [BB,PE]."""
    e = tl.arange(0, PE)[None, :]
    return e.to(tl.int64) * B + image[:, None], (e < E) & (image[:, None] < B)


@triton.jit
def _project(w, a, u):
    """Return W a [BB,PD,BI], and each vote's dot product with a [BB,BI]."""
    wa = tl.reshape(tl.dot(a, tl.trans(w), input_precision="ieee"), u.shape)
    return wa, tl.sum(wa * u, axis=1)


@triton.jit
def _scaled(u, factors, like):
    """Return u times each child's factor, as a matrix [BB,PD*BI] in the precision of `like`."""
    product = (factors[:, None, :] * u).to(like.dtype)
    return tl.reshape(product, (u.shape[0], u.shape[1] * u.shape[2]))


@triton.jit
def forward_kernel(
    U, W, A, PRIORS, S, B, CHILDREN,
    D: tl.constexpr, J: tl.constexpr, E: tl.constexpr,
    HAS_PRIORS: tl.constexpr, NONE_OF_THE_ABOVE: tl.constexpr,
    BB: tl.constexpr, BI: tl.constexpr, PD: tl.constexpr, PE: tl.constexpr,
):  # fmt: skip
    """Add the tile's coupled votes to s."""
    _, image, first = _tile(CHILDREN, BB, BI)
    child = first + tl.arange(0, BI)
    u_at, u_exists = _children_at(image, first, B, CHILDREN, D, BI, PD)
    w_at, w_exists = _weights_at(first, CHILDREN, D, J, E, BI, PD, PE)
    a_at, a_exists = _parents_at(image, B, E, PE)
    u = tl.permute(tl.load(U + u_at, u_exists, 0.0), (0, 2, 1)).to(tl.float32)

    # A running softmax. "None of the above" is a logit of 0 that it starts from.
    peak = tl.full((BB, BI), 0.0 if NONE_OF_THE_ABOVE else -1e30, tl.float32)
    total = tl.full((BB, BI), 1.0 if NONE_OF_THE_ABOVE else 0.0, tl.float32)
    for sweep in tl.static_range(2):
        for j in range(J):
            w = tl.load(W + j * E + w_at, w_exists, 0.0)
            a = tl.load(A + j * E * B + a_at, a_exists, 0.0).to(w.dtype)
            logit = _project(w, a, u)[1]
            if HAS_PRIORS:
                logit += tl.load(PRIORS + j * CHILDREN + child, child < CHILDREN, 0.0)[None, :]
            if sweep == 0:
                new_peak = tl.maximum(peak, logit)
                total = total * tl.exp(peak - new_peak) + tl.exp(logit - new_peak)
                peak = new_peak
            else:
                c = tl.exp(logit - peak) / total
                s = tl.dot(_scaled(u, c, w), w, input_precision="ieee")
                tl.atomic_add(S + j * E * B + a_at, s, a_exists, sem="relaxed")


@triton.jit
def backward_kernel(
    U, W, A, PRIORS, DS, DU, DW, DA, DPRIORS, B, CHILDREN,
    D: tl.constexpr, J: tl.constexpr, E: tl.constexpr,
    HAS_PRIORS: tl.constexpr, NONE_OF_THE_ABOVE: tl.constexpr,
    BB: tl.constexpr, BI: tl.constexpr, PD: tl.constexpr, PE: tl.constexpr,
):  # fmt: skip
    """Write the tile's du and its images' share of dW, and add to da and the priors' gradient."""
    block, image, first = _tile(CHILDREN, BB, BI)
    child = first + tl.arange(0, BI)
    u_at, u_exists = _children_at(image, first, B, CHILDREN, D, BI, PD)
    w_at, w_exists = _weights_at(first, CHILDREN, D, J, E, BI, PD, PE)
    a_at, a_exists = _parents_at(image, B, E, PE)
    u = tl.permute(tl.load(U + u_at, u_exists, 0.0), (0, 2, 1)).to(tl.float32)
    DW += block * CHILDREN * D * J * E

    peak = tl.full((BB, BI), 0.0 if NONE_OF_THE_ABOVE else -1e30, tl.float32)
    total = tl.full((BB, BI), 1.0 if NONE_OF_THE_ABOVE else 0.0, tl.float32)
    weighted = tl.zeros((BB, BI), tl.float32)  # the sum over parents of c * dc, times `total`
    du = tl.zeros((BB, PD, BI), tl.float32)
    for sweep in tl.static_range(2):
        for j in range(J):
            w = tl.load(W + j * E + w_at, w_exists, 0.0)
            a = tl.load(A + j * E * B + a_at, a_exists, 0.0).to(w.dtype)
            ds = tl.load(DS + j * E * B + a_at, a_exists, 0.0).to(w.dtype)
            wa, logit = _project(w, a, u)
            wds, dc = _project(w, ds, u)
            if HAS_PRIORS:
                logit += tl.load(PRIORS + j * CHILDREN + child, child < CHILDREN, 0.0)[None, :]
            if sweep == 0:
                new_peak = tl.maximum(peak, logit)
                shrink, term = tl.exp(peak - new_peak), tl.exp(logit - new_peak)
                total, weighted = total * shrink + term, weighted * shrink + term * dc
                peak = new_peak
            else:
                c = tl.exp(logit - peak) / total
                dlogit = c * (dc - weighted / total)  # through the softmax
                du += c[:, None, :] * wds + dlogit[:, None, :] * wa
                cu, dwa = _scaled(u, c, w), _scaled(u, dlogit, w)
                dw = tl.dot(tl.trans(cu), ds, input_precision="ieee")
                dw = tl.dot(tl.trans(dwa), a, dw, input_precision="ieee")
                tl.store(DW + j * E + w_at, dw, w_exists)
                da = tl.dot(dwa, w, input_precision="ieee")
                tl.atomic_add(DA + j * E * B + a_at, da, a_exists, sem="relaxed")
                if HAS_PRIORS:
                    at = DPRIORS + j * CHILDREN + child
                    tl.atomic_add(at, tl.sum(dlogit, axis=0), child < CHILDREN, sem="relaxed")
    tl.store(DU + u_at, tl.permute(du.to(DU.dtype.element_ty), (0, 2, 1)), u_exists)


def settings_for(weight_shape: tuple[int, ...], tile: dict[str, int]) -> dict[str, int]:
    """Return a kernel's constants and launch options for weights [I,D,J,E].

    A tile's sides are powers of two, and at least the 16 that `tl.dot` needs.
    """
    _, dims, parents, parent_dims = weight_shape
    padded_dims = triton.next_power_of_2(dims)
    options = {name: value for name, value in tile.items() if name not in ("images", "columns")}
    return options | {
        "D": dims,
        "J": parents,
        "E": parent_dims,
        "BB": tile["images"],
        "BI": max(1, tile["columns"] // padded_dims),
        "PD": padded_dims,
        "PE": max(16, triton.next_power_of_2(parent_dims)),
    }


def _launch(kernel: Any, tile: dict[str, int], inputs: tuple[Any, ...], *more: Tensor) -> None:
    """Run a program for each tile, all on the grid's first axis: the others end at 65,535."""
    u, weight, a, priors, none_of_the_above = inputs
    images, children, _ = u.shape
    settings = settings_for(weight.shape, tile)
    programs = triton.cdiv(images, settings["BB"]) * triton.cdiv(children, settings["BI"])
    tensors = (u, weight, a, a if priors is None else priors, *more)
    variant = {"HAS_PRIORS": priors is not None, "NONE_OF_THE_ABOVE": none_of_the_above}
    with torch.cuda.device_of(u):
        kernel[(programs,)](*tensors, images, children, **variant, **settings)


def forward(*inputs: Any) -> list[Tensor]:
    """Return s, from u, weight, a, priors and none_of_the_above."""
    s = torch.zeros_like(inputs[2])
    _launch(forward_kernel, FORWARD, inputs, s)
    return [s]


def backward(ds: Tensor, *inputs: Any) -> list[Tensor]:
    """Return the gradients of u, weight, a and priors."""
    u, weight, a, priors, _ = inputs
    blocks = triton.cdiv(len(u), BACKWARD["images"])
    du, da = torch.empty_like(u), torch.zeros_like(a)
    shares = weight.new_empty(blocks, *weight.shape)
    dpriors = da if priors is None else torch.zeros_like(priors)
    _launch(backward_kernel, BACKWARD, inputs, ds.contiguous(), du, shares, da, dpriors)
    return [du, shares[0] if blocks == 1 else shares.sum(0), da, dpriors]

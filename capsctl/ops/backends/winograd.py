"""Two-dimensional convolution by Toom-Cook tiles, with a written backward pass.

A convolution of stride s is the sum of s*s stride-1 convolutions, one for each phase of the input
and the kernel. Here the phases become channels. Each tile of the input and each filter is then
taken to n*n points, where the whole convolution is n*n independent matrix products. For CapsNet's
9x9 stride-2 layer that is 400 multiplications for each pair of channels instead of 2,916.

Points are the leading axes of every array, so each transform is two small matrix products:
[n, n, rows, K], where a row is one tile of one image and K is phases * channels.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends.operator import Tensors, define_operator
from capsctl.ops.backends.tiling import Plan, plan_for

# Work is cut into groups of images with about `_ROWS` rows, and bands of channels with a K of at
# most `_INNER`: enough for efficient matrix products, while the temporaries stay in the cache.
_ROWS = 256
_INNER = 512


def _transform(array: Tensor, along_y: Tensor, along_x: Tensor) -> Tensor:
    """[a,b,R,K] -> [c,d,R,K] for matrices [c,a] and [d,b]."""
    a, b, rows, channels = array.shape
    # Batched both times, because one thin product runs on a single thread.
    half = torch.bmm(along_y.expand(b, -1, -1), array.view(a, b, -1).transpose(0, 1))  # [b,c,RK]
    full = torch.bmm(along_x.expand(len(along_y), -1, -1), half.transpose(0, 1))
    return full.view(len(along_y), len(along_x), rows, channels)


def _fit(image: Tensor, before: int, height: int, width: int) -> Tensor:
    """Shift [B,H,W,C] by `before` and pad it with zeros, or crop it, to a size."""
    margins = (before, width - image.shape[2] - before, before, height - image.shape[1] - before)
    return F.pad(image, (0, 0, *margins)) if any(margins) else image


def _tile_view(image: Tensor, y: tuple[int, int], x: tuple[int, int], stride: int) -> Tensor:
    """[B,H,W,C] -> a view [ny,nx,B,Ty,Tx,s,s,C], for a (size, step) in samples on each axis."""
    phases = image.unflatten(2, (-1, stride)).unflatten(1, (-1, stride))  # [B,h,s,w,s,C]
    return phases.unfold(1, *y).unfold(3, *x).permute(6, 7, 0, 1, 3, 2, 4, 5)


def _gather(image: Tensor, y: tuple[int, int], x: tuple[int, int], stride: int) -> Tensor:
    """[B,H,W,C] -> [ny,nx,rows,K]."""
    return _tile_view(image, y, x, stride).contiguous().flatten(5).flatten(2, 4)


def _scatter(tiles: Tensor, image: Tensor, steps: tuple[int, int], stride: int) -> None:
    """The adjoint of `_gather`: overwrite `image` with the sum of the tiles that cover it."""
    (ny, nx), (step_y, step_x) = tiles.shape[:2], steps
    view = _tile_view(image, (ny, step_y), (nx, step_x), stride)
    tiles = tiles.view(view.shape)
    # Neighbouring tiles overlap, but pieces of them no larger than the step do not.
    piece_y, piece_x = ny if view.shape[3] == 1 else step_y, nx if view.shape[4] == 1 else step_x
    if (piece_y, piece_x) == (ny, nx):
        view.copy_(tiles)
        return
    image.zero_()
    for top, left in itertools.product(range(0, ny, piece_y), range(0, nx, piece_x)):
        piece = (slice(top, top + piece_y), slice(left, left + piece_x))
        view[piece].add_(tiles[piece])


def _bands(channels: int, plan: Plan) -> list[slice]:
    size = max(1, _INNER // plan.stride**2)
    return [slice(start, start + size) for start in range(0, channels, size)]


def _groups(images: int, plan: Plan) -> list[slice]:
    size = -(-images // max(1, images * plan.tiles // _ROWS))
    return [slice(start, start + size) for start in range(0, images, size)]


def _add_product(total: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    if total is None:
        return left @ right
    total.flatten(0, 1).baddbmm_(left.flatten(0, 1), right.flatten(0, 1))
    return total


def _transform_band(weight: Tensor, plan: Plan) -> Tensor:
    """weight [O,C,k,k] -> [ny,nx,O,K]."""
    ty, tx = plan.transforms(weight)
    side, whole = plan.y.taps * plan.stride, (plan.y.taps, 1)
    taps = _gather(_fit(weight.permute(0, 2, 3, 1), 0, side, side), whole, whole, plan.stride)
    return _transform(taps, ty.filter, tx.filter)


def transform_filters(weight: Tensor, plan: Plan) -> list[Tensor]:
    """The filters of each band of channels."""
    return [_transform_band(weight[:, band], plan) for band in _bands(weight.shape[1], plan)]


def _filter_gradient(dfilters: Tensor, kernel: int, plan: Plan) -> Tensor:
    """The adjoint of `_transform_band`."""
    ty, tx = plan.transforms(dfilters)
    outputs, inner = dfilters.shape[2:]
    side = plan.y.taps * plan.stride
    padded = dfilters.new_empty(outputs, side, side, inner // plan.stride**2)
    _scatter(_transform(dfilters, ty.filter.T, tx.filter.T), padded, (1, 1), plan.stride)
    return padded[:, :kernel, :kernel].permute(0, 3, 1, 2)


def _shares_filters(images: int, plan: Plan, given: Tensors) -> bool:
    """They are several times the weight's size, so they are kept only if groups share them."""
    return not given and len(_groups(images, plan)) > 1


def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    given: Tensors,
    keep: bool,
) -> Tensors:
    """The output; then the filters, if they were made here; then, to `keep`, the input's tiles."""
    plan = plan_for(x, weight, stride, padding)
    ay, ax, (ty, tx) = plan.y, plan.x, plan.transforms(x)
    kept = transform_filters(weight, plan) if _shares_filters(len(x), plan, given) else []
    filters = given or list(kept)
    out = x.new_empty(len(x), ay.tiles * ay.tile, ax.tiles * ax.tile, len(weight))
    for group in _groups(len(x), plan):
        image = _fit(
            x[group].permute(0, 2, 3, 1), padding, ay.samples * stride, ax.samples * stride
        )
        result = None
        for index, band in enumerate(_bands(x.shape[1], plan)):
            tiles = _gather(image[..., band], (ay.points, ay.tile), (ax.points, ax.tile), stride)
            tiles = _transform(tiles, ty.input, tx.input)
            taps = filters[index] if filters else _transform_band(weight[:, band], plan)
            result = _add_product(result, tiles, taps.mT)
            del taps
            kept += [tiles] * keep
        assert result is not None
        result = _transform(result, ty.output.T, tx.output.T)
        _scatter(result, out[group], (ay.tile, ax.tile), 1)
    out = _fit(out, 0, ay.outputs, ax.outputs)
    if bias is not None:
        out += bias
    return [out.permute(0, 3, 1, 2).detach(), *kept]  # no view to autograd: ReLU may overwrite it


def _shapes(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    given: Tensors,
    keep: bool,
) -> Tensors:
    plan, images, channels = plan_for(x, weight, stride, padding), len(x), int(x.shape[1])
    rows = [len(weight)] * _shares_filters(images, plan, given)
    rows += [len(range(images)[group]) * plan.tiles for group in _groups(images, plan)] * keep
    inner = [len(range(channels)[band]) * stride**2 for band in _bands(channels, plan)]
    out = x.new_empty(images, plan.y.outputs, plan.x.outputs, len(weight)).permute(0, 3, 1, 2)
    kept = [x.new_empty(plan.y.points, plan.x.points, r, k) for r in rows for k in inner]
    return [out.detach(), *kept]


def _backward(
    grads: Tensors, saved: Tensors, wanted: list[bool], x: Tensor, weight: Tensor, *rest: Any
) -> list[Tensor | None]:
    _, stride, padding, given, _ = rest
    plan, dout = plan_for(x, weight, stride, padding), grads[0].permute(0, 2, 3, 1)
    ay, ax, (ty, tx) = plan.y, plan.x, plan.transforms(dout)
    bands, groups = _bands(weight.shape[1], plan), _groups(len(x), plan)
    made = len(bands) * _shares_filters(len(x), plan, given)
    filters, kept = given or saved[:made], iter(saved[made:])

    size = (len(x), ay.samples * stride, ax.samples * stride, weight.shape[1])
    dx = dout.new_empty(size) if wanted[0] else None
    dweight = torch.empty_like(weight) if wanted[1] else None
    dfilters: dict[int, Tensor] = {}
    for group in groups:
        dresult = _fit(dout[group], 0, ay.tiles * ay.tile, ax.tiles * ax.tile)
        dresult = _gather(dresult, (ay.tile, ay.tile), (ax.tile, ax.tile), 1)
        dresult = _transform(dresult, ty.output, tx.output)
        for index, band in enumerate(bands):
            if dx is not None:
                taps = filters[index] if filters else _transform_band(weight[:, band], plan)
                dtiles = dresult @ taps
                del taps
                dtiles = _transform(dtiles, ty.input.T, tx.input.T)
                _scatter(dtiles, dx[group, ..., band], (ay.tile, ax.tile), stride)
                del dtiles
            if dweight is not None:
                dfilters[index] = _add_product(dfilters.get(index), dresult.mT, next(kept))
                if group is groups[-1]:
                    dweight[:, band] = _filter_gradient(dfilters.pop(index), weight.shape[2], plan)
    if dx is not None:
        dx = _fit(dx, -padding, x.shape[2], x.shape[3]).permute(0, 3, 1, 2)
    return [dx, dweight, dout.sum((0, 1, 2)) if wanted[2] else None]


OPERATOR = define_operator(
    "tiled_conv2d",
    "Tensor x, Tensor weight, Tensor? bias, int stride, int padding, Tensor[] filters, bool keep",
    forward=_forward,
    shapes=_shapes,
    backward=_backward,
    reference=lambda *inputs: [F.conv2d(*inputs[:5])],
)


class FilterCache:
    """Transformed filters, kept from batch to batch while the weights stay the same.

    The values are compared, as a write through `.data` or a fused optimiser leaves no other trace.
    """

    def __init__(self) -> None:
        self._kept: tuple[object, Tensor, Tensors] | None = None

    def clear(self) -> None:
        self._kept = None

    def get(self, weight: Tensor, plan: Plan) -> Tensors:
        key, weight = (plan, weight.dtype, weight.device), weight.detach()
        if self._kept is None or self._kept[0] != key or not torch.equal(self._kept[1], weight):
            self._kept = key, weight.clone(), transform_filters(weight, plan)
        return self._kept[2]


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    cache: FilterCache | None = None,
    relu: bool = False,
) -> Tensor:
    """x [B,C,H,W], weight [O,C,k,k] -> [B,O,H',W'], channels last in memory."""
    filters = []
    if cache is not None and not x.is_meta and not torch.compiler.is_compiling():
        filters = cache.get(weight, plan_for(x, weight, stride, padding))
    keep = torch.is_grad_enabled() and weight.requires_grad
    out = OPERATOR(x, weight, bias, stride, padding, filters, keep)[0]
    return out.relu() if relu else out

"""Two-dimensional convolution by Toom-Cook tiles, with a written backward pass.

A convolution of stride s is the sum of s*s stride-1 convolutions, one for each phase of the input
and the kernel. Here the phases become channels. Each tile of the input and each filter is then
taken to n*n points, where the whole convolution is n*n independent matrix products. For CapsNet's
9x9 stride-2 layer that is 400 multiplications for each pair of channels instead of 2,916.

Points are the leading axes of every array, so each transform is two small matrix products:
[n, n, rows, K], where a row is one tile of one image and K is phases * channels.

B images of C channels, H x W; O output channels; k x k filters. `dx` is the gradient of `x`.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.arithmetic import divide_rounding_up
from capsctl.ops.backends.operator import Tensors, define_operator
from capsctl.ops.backends.tiling import Plan, plan_for

# Work is cut into groups of images with about `_ROWS` rows, and bands of channels with a K of at
# most `_INNER`: enough for efficient matrix products, while the temporaries stay in the cache.
_ROWS = 256
_INNER = 512


def _transform(array: Tensor, along_y: Tensor, along_x: Tensor) -> Tensor:
    """Multiply [a,b,rows,K] by a matrix [c,a] along y and [d,b] along x, giving [c,d,rows,K]."""
    a, b, rows, channels = array.shape
    # Batched both times, because one thin product runs on a single thread.
    half = torch.bmm(along_y.expand(b, -1, -1), array.view(a, b, -1).transpose(0, 1))  # [b,c,RK]
    full = torch.bmm(along_x.expand(len(along_y), -1, -1), half.transpose(0, 1))
    return full.view(len(along_y), len(along_x), rows, channels)


def _pad_or_crop(image: Tensor, before: int, height: int, width: int) -> Tensor:
    """Shift [B,H,W,C] by `before` and pad it with zeros, or crop it, to a size."""
    right = width - image.shape[2] - before
    bottom = height - image.shape[1] - before
    margins = (before, right, before, bottom)  # a negative margin crops
    return F.pad(image, (0, 0, *margins)) if any(margins) else image


def _tile_view(image: Tensor, y: tuple[int, int], x: tuple[int, int], stride: int) -> Tensor:
    """View images [B,H,W,C] as tiles [ny,nx,B,tiles down,tiles across,s,s,C], copying nothing.

    `y` and `x` are each a tile's size and the step to the next, in samples of one phase.
    """
    phases = image.unflatten(2, (-1, stride)).unflatten(1, (-1, stride))  # [B,h,s,w,s,C]
    return phases.unfold(1, *y).unfold(3, *x).permute(6, 7, 0, 1, 3, 2, 4, 5)


def _gather(image: Tensor, y: tuple[int, int], x: tuple[int, int], stride: int) -> Tensor:
    """Copy the tiles of images [B,H,W,C] into one array [ny,nx,rows,K]."""
    return _tile_view(image, y, x, stride).contiguous().flatten(5).flatten(2, 4)


def _scatter(tiles: Tensor, image: Tensor, steps: tuple[int, int], stride: int) -> None:
    """Overwrite `image` with the sum of the tiles that cover it: the adjoint of `_gather`."""
    ny, nx = tiles.shape[:2]
    step_y, step_x = steps
    view = _tile_view(image, (ny, step_y), (nx, step_x), stride)
    tiles = tiles.view(view.shape)
    # Neighbouring tiles overlap, but pieces of them no larger than the step do not.
    tiles_y, tiles_x = view.shape[3:5]
    piece_y = ny if tiles_y == 1 else step_y
    piece_x = nx if tiles_x == 1 else step_x
    if (piece_y, piece_x) == (ny, nx):
        view.copy_(tiles)
        return
    image.zero_()
    for top, left in itertools.product(range(0, ny, piece_y), range(0, nx, piece_x)):
        piece = (slice(top, top + piece_y), slice(left, left + piece_x))
        view[piece].add_(tiles[piece])


def _bands(channels: int, plan: Plan) -> list[slice]:
    """Cut the channels into bands, each with a K of at most `_INNER`."""
    size = max(1, _INNER // plan.stride**2)
    return [slice(start, start + size) for start in range(0, channels, size)]


def _groups(images: int, plan: Plan) -> list[slice]:
    """Cut the batch into groups of images, each with about `_ROWS` tiles."""
    groups = max(1, images * plan.tiles // _ROWS)
    size = divide_rounding_up(images, groups)
    return [slice(start, start + size) for start in range(0, images, size)]


def _add_product(total: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    """Return `total + left @ right` at every point, in place. A `total` of None counts as zero."""
    if total is None:
        return left @ right
    total.flatten(0, 1).baddbmm_(left.flatten(0, 1), right.flatten(0, 1))
    return total


def _transform_band(weight: Tensor, plan: Plan) -> Tensor:
    """Take one band's filters [O,C,k,k] to the points, as [ny,nx,O,K]."""
    along_y, along_x = plan.transforms(weight)
    side = plan.y.taps * plan.stride  # rounded up, so that all phases have as many taps
    padded = _pad_or_crop(weight.permute(0, 2, 3, 1), 0, side, side)
    one_tile = (plan.y.taps, 1)
    taps = _gather(padded, one_tile, one_tile, plan.stride)
    return _transform(taps, along_y.filter, along_x.filter)


def transform_filters(weight: Tensor, plan: Plan) -> list[Tensor]:
    """Take filters [O,C,k,k] to the points, as one array [ny,nx,O,K] for each band of channels."""
    return [_transform_band(weight[:, band], plan) for band in _bands(weight.shape[1], plan)]


def _filter_gradient(dfilters: Tensor, kernel: int, plan: Plan) -> Tensor:
    """Take a gradient [ny,nx,O,K] back to the weight's shape: the adjoint of `_transform_band`."""
    along_y, along_x = plan.transforms(dfilters)
    outputs, inner = dfilters.shape[2:]
    side = plan.y.taps * plan.stride
    padded = dfilters.new_empty(outputs, side, side, inner // plan.stride**2)
    _scatter(_transform(dfilters, along_y.filter.T, along_x.filter.T), padded, (1, 1), plan.stride)
    return padded[:, :kernel, :kernel].permute(0, 3, 1, 2)


def _stores_filters(images: int, plan: Plan, cached: Tensors) -> bool:
    """Return whether the forward pass transforms all the filters at once, and keeps them.

    They are several times the weight's size, so it does only if several groups will use them and
    none came `cached`.
    """
    return not cached and len(_groups(images, plan)) > 1


def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    cached: Tensors,
    keep_tiles: bool,
) -> Tensors:
    """Convolve, and return the output followed by what the backward pass can reuse.

    That is the transformed filters, if they were made and stored here, and with `keep_tiles` the
    input's transformed tiles, which the weight's gradient needs.
    """
    plan = plan_for(x, weight, stride, padding)
    axis_y, axis_x = plan.y, plan.x
    along_y, along_x = plan.transforms(x)
    made_filters = transform_filters(weight, plan) if _stores_filters(len(x), plan, cached) else []
    filters = cached or made_filters
    kept_tiles = []

    out = x.new_empty(len(x), axis_y.tiles * axis_y.tile, axis_x.tiles * axis_x.tile, len(weight))
    for group in _groups(len(x), plan):
        images = x[group].permute(0, 2, 3, 1)
        images = _pad_or_crop(images, padding, axis_y.samples * stride, axis_x.samples * stride)
        result = None  # [ny,nx,rows,O], summed over the bands
        for index, band in enumerate(_bands(x.shape[1], plan)):
            tiles = _gather(
                images[..., band],
                (axis_y.points, axis_y.tile),
                (axis_x.points, axis_x.tile),
                stride,
            )
            tiles = _transform(tiles, along_y.input, along_x.input)
            taps = filters[index] if filters else _transform_band(weight[:, band], plan)
            result = _add_product(result, tiles, taps.mT)
            del taps  # before the next band's are made, to keep the peak of memory low
            if keep_tiles:
                kept_tiles.append(tiles)
        assert result is not None
        result = _transform(result, along_y.output.T, along_x.output.T)
        _scatter(result, out[group], (axis_y.tile, axis_x.tile), 1)

    out = _pad_or_crop(out, 0, axis_y.outputs, axis_x.outputs)
    if bias is not None:
        out += bias
    # Detached, it is no view in autograd's eyes, so a ReLU may overwrite it.
    return [out.permute(0, 3, 1, 2).detach(), *made_filters, *kept_tiles]


def _empty_outputs(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    cached: Tensors,
    keep_tiles: bool,
) -> Tensors:
    """Return empty tensors with the shapes and strides of `_forward`'s, for tracing."""
    plan = plan_for(x, weight, stride, padding)
    images, channels = len(x), int(x.shape[1])
    out = x.new_empty(images, plan.y.outputs, plan.x.outputs, len(weight)).permute(0, 3, 1, 2)

    # Whatever is kept is one array [ny,nx,rows,K] for each band of channels.
    row_counts = []
    if _stores_filters(images, plan, cached):
        row_counts.append(len(weight))
    if keep_tiles:
        row_counts += [len(range(images)[group]) * plan.tiles for group in _groups(images, plan)]
    inner_sizes = [len(range(channels)[band]) * stride**2 for band in _bands(channels, plan)]
    kept = [
        x.new_empty(plan.y.points, plan.x.points, rows, inner)
        for rows in row_counts
        for inner in inner_sizes
    ]
    return [out.detach(), *kept]


def _backward(
    grads: Tensors, saved: Tensors, wanted: list[bool], x: Tensor, weight: Tensor, *rest: Any
) -> list[Tensor | None]:
    """Return the gradients of x, the weight and the bias, by the forward steps in reverse."""
    _, stride, padding, cached, _ = rest
    wants_dx, wants_dweight, wants_dbias = wanted[:3]
    dout = grads[0].permute(0, 2, 3, 1)
    plan = plan_for(x, weight, stride, padding)
    axis_y, axis_x = plan.y, plan.x
    along_y, along_x = plan.transforms(dout)
    bands, groups = _bands(weight.shape[1], plan), _groups(len(x), plan)
    filter_count = len(bands) if _stores_filters(len(x), plan, cached) else 0
    filters = cached or saved[:filter_count]
    kept_tiles = iter(saved[filter_count:])  # in the order of the loops below

    size = (len(x), axis_y.samples * stride, axis_x.samples * stride, weight.shape[1])
    dx = dout.new_empty(size) if wants_dx else None
    dweight = torch.empty_like(weight) if wants_dweight else None
    dfilters: dict[int, Tensor] = {}  # of each band, summed over the groups
    for group in groups:
        dresult = _pad_or_crop(
            dout[group], 0, axis_y.tiles * axis_y.tile, axis_x.tiles * axis_x.tile
        )
        dresult = _gather(dresult, (axis_y.tile, axis_y.tile), (axis_x.tile, axis_x.tile), 1)
        dresult = _transform(dresult, along_y.output, along_x.output)
        for index, band in enumerate(bands):
            if dx is not None:
                taps = filters[index] if filters else _transform_band(weight[:, band], plan)
                dtiles = dresult @ taps
                del taps
                dtiles = _transform(dtiles, along_y.input.T, along_x.input.T)
                _scatter(dtiles, dx[group, ..., band], (axis_y.tile, axis_x.tile), stride)
                del dtiles
            if dweight is not None:
                tiles = next(kept_tiles)
                dfilters[index] = _add_product(dfilters.get(index), dresult.mT, tiles)
                if group is groups[-1]:
                    dweight[:, band] = _filter_gradient(dfilters.pop(index), weight.shape[2], plan)
    if dx is not None:
        dx = _pad_or_crop(dx, -padding, x.shape[2], x.shape[3]).permute(0, 3, 1, 2)
    return [dx, dweight, dout.sum((0, 1, 2)) if wants_dbias else None]


OPERATOR = define_operator(
    "tiled_conv2d",
    "Tensor x, Tensor weight, Tensor? bias, int stride, int padding, Tensor[] filters, bool keep",
    forward=_forward,
    shapes=_empty_outputs,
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
        """Forget the filters, which frees their memory."""
        self._kept = None

    def get(self, weight: Tensor, plan: Plan) -> Tensors:
        """Return the transformed filters, which are made anew if the weight or plan has changed."""
        weight = weight.detach()
        key = (plan, weight.dtype, weight.device)
        if self._kept is not None:
            kept_key, kept_weight, filters = self._kept
            if kept_key == key and torch.equal(kept_weight, weight):
                return filters
        filters = transform_filters(weight, plan)
        self._kept = key, weight.clone(), filters
        return filters


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int,
    padding: int,
    cache: FilterCache | None = None,
    relu: bool = False,
) -> Tensor:
    """Convolve x [B,C,H,W] with weight [O,C,k,k] into [B,O,H',W'], channels last in memory."""
    filters = []
    if cache is not None and not x.is_meta and not torch.compiler.is_compiling():
        filters = cache.get(weight, plan_for(x, weight, stride, padding))
    keep_tiles = torch.is_grad_enabled() and weight.requires_grad
    out = OPERATOR(x, weight, bias, stride, padding, filters, keep_tiles)[0]
    return out.relu() if relu else out

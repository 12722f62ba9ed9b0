"""The likelihood of pictures under their templates, and all its gradients, in one call.

`ops/templates_reference.py` has the equations. A pixel's likelihood is `top / bottom`: the sum of
weight times density, over the sum of the weights. Outside itself, a template has mean 0 and logit
0, whatever its pose. So both sums start as if no template covered anything, and only the pixels
that one does cover are corrected.

N pictures of H x W; M templates. These loops work on plain numbers, not on vectors:

    template     [2,h,w]: its means and its logits, with a margin of zeros
    to_template  [6]: the affine map from a picture's (column, row) to the template's
    precision    1 / deviation^2
    sums         [H,W,3]: each pixel's top and bottom, and its density under a mean of 0
    kept         [H,W,2]: one template's weight times density, and its weight, at each pixel
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from capsctl.ops.backends.numba.lanes import Array, inline
from capsctl.ops.backends.numba.launch import loop

_TOP, _BOTTOM, _BLANK = range(3)  # the last axis of `sums`


@inline
def _narrowed(
    first: float, last: float, slope: float, start: float, side: int
) -> tuple[float, float]:
    """Narrow a range of columns to those where `slope * column + start` is from 0 to `side`."""
    if abs(slope) < 1e-12:
        return (first, last) if 0 < start < side else (1.0, 0.0)  # all of them, or none
    one, other = -start / slope, (side - start) / slope
    return max(first, min(one, other)), min(last, max(one, other))


@inline
def _covered(to_template: Array, row: int, columns: int, plane: Array) -> tuple[int, int]:
    """Return the first and the end of the columns in a picture's row that a template covers."""
    height, width = plane.shape
    x_start = to_template[1] * row + to_template[2]
    first, last = _narrowed(0.0, columns - 1.0, to_template[0], x_start, width - 1)
    y_start = to_template[4] * row + to_template[5]
    first, last = _narrowed(first, last, to_template[3], y_start, height - 1)
    if first <= last:
        return math.ceil(first), math.floor(last) + 1
    return 0, 0


@inline
def _place(
    to_template: Array, row: int, column: int, plane: Array
) -> tuple[int, int, float, float]:
    """Return where a picture's pixel falls in a template.

    That is the row and column of the template's pixel above and left of it, and how far down and
    to the right of that one it lies.
    """
    x = to_template[0] * column + to_template[1] * row + to_template[2]
    y = to_template[3] * column + to_template[4] * row + to_template[5]
    i = min(max(int(y), 0), plane.shape[0] - 2)
    j = min(max(int(x), 0), plane.shape[1] - 2)
    return i, j, y - i, x - j


@inline
def _sample(plane: Array, i: int, j: int, down: float, right: float) -> tuple[float, float, float]:
    """Interpolate a plane [h,w] bilinearly, and return the value and its slopes along x and y."""
    upper_slope = plane[i, j + 1] - plane[i, j]
    lower_slope = plane[i + 1, j + 1] - plane[i + 1, j]
    above = plane[i, j] + right * upper_slope
    below = plane[i + 1, j] + right * lower_slope
    value = above + down * (below - above)
    return value, upper_slope + down * (lower_slope - upper_slope), below - above


@inline
def _spread(plane: Array, i: int, j: int, down: float, right: float, amount: float) -> None:
    """Share an amount among the four pixels that `_sample` reads, in the same proportions."""
    above, below = amount * (1 - down), amount * down
    plane[i, j] += above * (1 - right)
    plane[i, j + 1] += above * right
    plane[i + 1, j] += below * (1 - right)
    plane[i + 1, j + 1] += below * right


@inline
def _add_template(
    sums: Array, kept: Array, picture: Array,
    template: Array, to_template: Array, presence: float, precision: float,
) -> None:  # fmt: skip
    """Correct the sums of the pixels that one template covers, and fill its `kept`."""
    means, logits = template[0], template[1]
    for row in range(picture.shape[0]):
        first, end = _covered(to_template, row, picture.shape[1], means)
        for column in range(first, end):
            place = _place(to_template, row, column, means)
            error = picture[row, column] - _sample(means, *place)[0]
            logit = _sample(logits, *place)[0]
            weighted = math.exp(logit - 0.5 * precision * error * error)
            weight = math.exp(logit)
            kept[row, column, 0], kept[row, column, 1] = weighted, weight
            sums[row, column, _TOP] += presence * (weighted - sums[row, column, _BLANK])
            sums[row, column, _BOTTOM] += presence * (weight - 1)


@inline
def _differentiate(
    sums: Array, kept: Array, picture: Array, dtemplate: Array, dto_template: Array,
    template: Array, to_template: Array, presence: float, precision: float,
) -> float:  # fmt: skip
    """Add up the gradients of one template and its map, once `sums` has 1 / top and 1 / bottom.

    Return what the pixels that it covers add to the gradient of its presence.
    """
    means, logits = template[0], template[1]
    dpresence = 0.0
    for row in range(picture.shape[0]):
        first, end = _covered(to_template, row, picture.shape[1], means)
        dx = dy = dx_by_column = dy_by_column = 0.0  # of the places in the template, over this row
        for column in range(first, end):
            place = _place(to_template, row, column, means)
            pixel = sums[row, column]
            mean, mean_by_x, mean_by_y = _sample(means, *place)
            _, logit_by_x, logit_by_y = _sample(logits, *place)
            # The template's share of the pixel after and before seeing it, per unit of presence.
            posterior = kept[row, column, 0] * pixel[_TOP]
            prior = kept[row, column, 1] * pixel[_BOTTOM]
            dpresence += posterior - prior - pixel[_BLANK] * pixel[_TOP] + pixel[_BOTTOM]
            dmean = presence * posterior * precision * (picture[row, column] - mean)
            dlogit = presence * (posterior - prior)
            _spread(dtemplate[0], *place, dmean)
            _spread(dtemplate[1], *place, dlogit)
            across = dmean * mean_by_x + dlogit * logit_by_x
            down = dmean * mean_by_y + dlogit * logit_by_y
            dx += across
            dx_by_column += across * column
            dy += down
            dy_by_column += down * column
        for entry, change in enumerate((dx_by_column, dx * row, dx, dy_by_column, dy * row, dy)):
            dto_template[entry] += change
    return dpresence


@loop
def _likelihood(
    n: int, thread: int, out: Array,
    dtemplates: Array, dto_templates: Array, dpresence: Array, dbackground: Array, pictures: Array,
    templates: Array, to_templates: Array, presence: Array, background: Array, precisions: Array,
    all_sums: Array, all_kept: Array,
) -> None:  # fmt: skip
    """Add picture n's log-likelihood to `out`, without its constant, and find its gradients."""
    picture, precision = pictures[n], precisions[0]
    sums, kept = all_sums[thread], all_kept[thread]
    parts = presence.shape[1]

    # Start as if no template covered anything, and then correct for each.
    total_presence = 0.0
    for m in range(parts):
        total_presence += presence[n, m]
    for row in range(picture.shape[0]):
        for column in range(picture.shape[1]):
            pixel = sums[row, column]
            pixel[_BLANK] = math.exp(-0.5 * precision * picture[row, column] ** 2)
            pixel[_TOP] = total_presence * pixel[_BLANK]
            pixel[_BOTTOM] = total_presence
    for m in range(parts):
        part = templates[n, m], to_templates[n, m], presence[n, m], precision
        _add_template(sums, kept[m], picture, *part)

    # Add the background, and replace both sums by their reciprocals.
    weight = math.exp(background[n, 1])
    uncovered = 0.0  # the gradient of the presence of a template that covers nothing
    for row in range(picture.shape[0]):
        for column in range(picture.shape[1]):
            pixel = sums[row, column]
            error = picture[row, column] - background[n, 0]
            weighted = weight * math.exp(-0.5 * precision * error * error)
            pixel[_TOP] = 1 / (max(pixel[_TOP], 0) + weighted)
            pixel[_BOTTOM] = 1 / (pixel[_BOTTOM] + weight)
            out[n] += math.log(pixel[_BOTTOM] / pixel[_TOP])
            uncovered += pixel[_BLANK] * pixel[_TOP] - pixel[_BOTTOM]
            dbackground[n, 0] += weighted * pixel[_TOP] * precision * error
            dbackground[n, 1] += weighted * pixel[_TOP] - weight * pixel[_BOTTOM]

    for m in range(parts):
        part = templates[n, m], to_templates[n, m], presence[n, m], precision
        covered = _differentiate(
            sums, kept[m], picture, dtemplates[n, m], dto_templates[n, m], *part
        )
        dpresence[n, m] = uncovered + covered


def _pixel_units(pictures: Tensor, templates: Tensor) -> tuple[Tensor, Tensor]:
    """Return the two factors that turn a map between squares of [-1, 1] into one between pixels.

    The first [2,1] scales to the template's pixels. The second [3,3] takes a picture's
    (column, row, 1) into its square.
    """
    rows, columns = pictures.shape[-2:]
    height, width = templates.shape[-2:]
    scale = torch.tensor([[width / 2], [height / 2]]).double()
    to_square = [[2 / columns, 0, 1 / columns - 1], [0, 2 / rows, 1 / rows - 1], [0, 0, 1]]
    return scale, torch.tensor(to_square, dtype=torch.float64)


def forward(
    means: Tensor, logits: Tensor, inverse: Tensor, presence: Tensor, background: Tensor,
    pictures: Tensor, deviation: float,
) -> list[Tensor]:  # fmt: skip
    """Return the log-likelihoods [N], then their gradients for each of the first five arguments."""
    scale, to_square = _pixel_units(pictures, means)
    to_templates = scale * (inverse.double().unflatten(-1, (2, 3)) @ to_square)  # [N,M,2,3]
    to_templates[..., 2:] += scale + 0.5  # count from the margin, and not from the centre
    templates = F.pad(torch.stack([means, logits], dim=2), (1, 1, 1, 1))
    inputs = templates, to_templates.flatten(2), presence.double(), background.double()
    gradients = [torch.zeros_like(x, memory_format=torch.contiguous_format) for x in inputs]
    dtemplates, dto_templates, dpresence, dbackground = gradients

    size, threads = pictures.shape[1:], torch.get_num_threads()
    out = dpresence.new_zeros(len(pictures))  # in float64, as are the next three
    precision = out.new_full((1,), deviation**-2)
    all_sums = out.new_empty(threads, *size, 3)
    all_kept = out.new_empty(threads, means.shape[1], *size, 2)
    _likelihood(len(out), out, *gradients, pictures, *inputs, precision, all_sums, all_kept)
    out -= size.numel() * math.log(deviation * math.sqrt(2 * math.pi))

    dmeans, dlogits = dtemplates[..., 1:-1, 1:-1].unbind(2)
    dinverse = ((scale * dto_templates.unflatten(-1, (2, 3))) @ to_square.T).flatten(2)
    results = out, dmeans, dlogits, dinverse, dpresence, dbackground
    return [result.float().contiguous() for result in results]

"""Which kernel runs: a rule on the operation, the device and the shapes.

It is never a timing, so runs repeat. The first row that can run and pays is taken; `tuned` drops
the second test. With no row, an operation takes its reference form.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capsctl.ops.backends import (
    em_blocked,
    factored,
    patches,
    routing_blocked,
    tiling,
    triton_check,
    winograd,
)
from capsctl.ops.backends.numba import operators as numba_kernels
from capsctl.ops.kernels import Kernels, Policy, policy_of

_FEWEST_TILED_CHANNELS = 8
# For fewer images or votes than this, rearranging the weights costs more than the votes do.
_FEWEST_IMAGES = 8
_FEWEST_VOTES = 1 << 19
_FEWEST_NUMBERS = 1 << 18  # in a map that is worth loading Numba for


class Place(NamedTuple):
    device: torch.device
    autocast: bool
    policy: Policy


class Backend(NamedTuple):
    operation: str
    name: str
    run: Callable[..., Any]
    can: Callable[..., object]  # both take a `Place` and what the operation gives to `choose`
    pays: Callable[..., bool]
    loads: Callable[[], bool] = lambda: True  # asked last, as it takes time
    fewest_images: int = 0  # asked first, as one image would notice the other tests


def _is_full_precision(at: Place, x: Tensor) -> bool:
    """The transforms amplify rounding errors, so they are never used below float32."""
    is_batch = x.dim() == 4 and len(x) > 0
    return is_batch and not at.autocast and x.dtype in (torch.float32, torch.float64)


def _can_patch(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return _is_full_precision(at, x) and weight.shape[1] < _FEWEST_TILED_CHANNELS


def _patches_pay(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return at.device.type == "cpu" and len(weight) >= 128 and len(x) >= _FEWEST_IMAGES


def _pixels_are_few(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    """As for one image, where rearranging large filters would cost more than using them."""
    is_large = at.device.type == "cpu" and weight.numel() >= 1 << 21 and _is_full_precision(at, x)
    return is_large and x.numel() <= 256 * stride**2 * x.shape[1]


def _can_tile(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> object:
    is_wide = _is_full_precision(at, x) and weight.shape[1] >= _FEWEST_TILED_CHANNELS
    return is_wide and tiling.make_plan(x.shape[2], x.shape[3], weight.shape[2], stride, padding)


def _tiles_pay(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    plan = tiling.plan_for(x, weight, stride, padding)
    return at.device.type == "cpu" and tiling.tiling_pays(len(x), weight.shape, plan)


def _can_fuse(at: Place, u: Tensor, weight: Tensor, passes: int, *variant: bool) -> bool:
    if not (at.policy.triton and at.device.type == "cuda" and passes):
        return False
    # The check compiles the kernel, so it waits until the kernel is wanted.
    wanted = at.policy.mode == "tuned" or _votes_are_many(at, u, weight)
    fits = wanted and u.dtype != torch.float64 and weight.numel() < 2**31
    return fits and triton_check.agrees(at.device, tuple(weight.shape), *variant)


def _votes_are_many(at: Place, u: Tensor, weight: Tensor, *rest: object) -> bool:
    return len(u) >= _FEWEST_IMAGES and len(u) * weight.numel() // weight.shape[2] >= _FEWEST_VOTES


def _em_blocks_pay(at: Place, poses: Tensor, weight: Tensor, windows: int) -> bool:
    votes = len(poses) * windows * weight.numel()
    return at.policy.lean if at.device.type == "cuda" else votes >= 2 * _FEWEST_VOTES


def _always(*arguments: object) -> bool:
    return True


def _compiled(
    operation: str,
    name: str,
    run: Callable[..., Any],
    can: Callable[..., object],
    pays: Callable[..., bool],
) -> Backend:
    def can_compile(at: Place, *given: Any) -> object:
        tensors = [x for x in given if isinstance(x, Tensor)]
        is_single = all(x.dtype == torch.float32 and x.numel() for x in tensors)
        is_eager = at.device.type == "cpu" and not torch.compiler.is_compiling()
        return at.policy.compiled and is_eager and is_single and can(at, *given)

    return Backend(
        operation, f"compiled {name}", run, can_compile, pays, numba_kernels.works, _FEWEST_IMAGES
    )


def _can_compile_patches(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return _can_patch(at, x, weight, stride, padding) and _is_convolution(x, weight, padding)


def _can_compile_tiles(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> object:
    has_all_phases = weight.shape[2] >= stride and _is_convolution(x, weight, padding)
    return has_all_phases and _can_tile(at, x, weight, stride, padding)


def _is_convolution(x: Tensor, weight: Tensor, padding: int) -> bool:
    """A loop checks no index, so wrong shapes are left to the reference to refuse."""
    if x.dim() != 4 or weight.shape[1:] != (x.shape[1], weight.shape[2], weight.shape[2]):
        return False
    return padding >= 0 and min(x.shape[2:]) + 2 * padding >= weight.shape[2]


def _output_is_large(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    return x[:, 0].numel() * len(weight) >= _FEWEST_NUMBERS * stride**2


def _compiled_tiles_pay(at: Place, x: Tensor, weight: Tensor, stride: int, padding: int) -> bool:
    plan = tiling.plan_for(x, weight, stride, padding)
    return tiling.compiling_pays(len(x), weight.shape, plan)


def _can_pool(at: Place, x: Tensor, size: int, stride: int) -> bool:
    return x.dim() == 4 and 0 < stride <= size <= min(x.shape[2:])


def _can_normalize(at: Place, x: Tensor, weight: Tensor, bias: Tensor) -> bool:
    return x.dim() == 4 and weight.shape == bias.shape == x.shape[1:2] and x[:, 0].numel() > 1


def _map_is_large(at: Place, x: Tensor, *rest: object) -> bool:
    return x.numel() >= _FEWEST_NUMBERS


def _windows_are_many(at: Place, poses: Tensor, weight: Tensor, windows: int) -> bool:
    return len(poses) * windows * weight.numel() >= _FEWEST_VOTES


def _can_draw(at: Place, pictures: Tensor, *layers: Tensor) -> bool:
    return not pictures.requires_grad


def _layers_are_many(at: Place, pictures: Tensor, means: Tensor, *rest: Tensor) -> bool:
    return pictures.numel() * means.shape[1] >= _FEWEST_NUMBERS


_compiled_fitter = partial(em_blocked.fitter, operator=numba_kernels.EM_FIT)

BACKENDS = (
    _compiled(
        "convolution", "patches", numba_kernels.patch_conv2d, _can_compile_patches, _output_is_large
    ),
    _compiled(
        "convolution", "tiles", numba_kernels.tiled_conv2d, _can_compile_tiles, _compiled_tiles_pay
    ),
    _compiled("pooling", "pooling", numba_kernels.max_pool2d, _can_pool, _map_is_large),
    _compiled("batch norm", "batch norm", numba_kernels.NORM, _can_normalize, _map_is_large),
    _compiled("dynamic routing", "routing", numba_kernels.ROUTING, _always, _votes_are_many),
    _compiled("em", "EM routing", _compiled_fitter, _always, _windows_are_many),
    _compiled("templates", "templates", numba_kernels.TEMPLATES, _can_draw, _layers_are_many),
    Backend("convolution", "patch convolution", patches.conv2d, _can_patch, _patches_pay),
    Backend("convolution", "tiled convolution", winograd.conv2d, _can_tile, _tiles_pay),
    Backend("convolution", "patch convolution", patches.conv2d, _pixels_are_few, _always),
    Backend("routing", "Triton routing", triton_check.routing_pass, _can_fuse, _votes_are_many),
    Backend("routing", "blocked routing", routing_blocked.routing_pass, _always, _votes_are_many),
    Backend("votes", "factored votes", factored.FactoredVotes, _always, _votes_are_many),
    Backend("em", "blocked EM routing", em_blocked.fitter, _always, _em_blocks_pay),
)

_planned: ContextVar[tuple[torch.device, bool, list[str]]] = ContextVar("planned")


@contextmanager
def planning(device: torch.device, autocast: bool) -> Iterator[list[str]]:
    """Meta tensors take the kernels of `device`. Gives the names of those that were chosen."""
    chosen: list[str] = []
    token = _planned.set((device, autocast, chosen))
    try:
        yield chosen
    finally:
        _planned.reset(token)


def choose(
    operation: str, kernels: Kernels | Policy, first: Tensor, *rest: object
) -> Callable[..., Any] | None:
    policy = policy_of(kernels)
    if policy.mode == "reference" or torch.compiler.is_exporting():
        return None
    if first.is_meta:
        device, autocast, chosen = _planned.get((first.device, False, []))
    else:
        device, autocast, chosen = first.device, torch.is_autocast_enabled(first.device.type), []
    case, insists = (Place(device, autocast, policy), first, *rest), policy.mode == "tuned"
    # Without gradients, the few images of a picture are not worth a wait for the compiler.
    count = len(first) if torch.is_grad_enabled() else len(first) // _FEWEST_IMAGES
    for row in BACKENDS:
        if row.operation != operation or not (insists or count >= row.fewest_images):
            continue
        if row.can(*case) and (insists or row.pays(*case)) and row.loads():
            chosen.append(row.name)
            return row.run
    return None

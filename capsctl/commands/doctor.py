"""`capsctl doctor`: what this machine has, and whether the tuned kernels are right on it."""

import importlib.metadata
import os
import platform
import re
import shutil
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsctl import __version__, ops
from capsctl.config import load_config
from capsctl.config.registry import REGISTRIES
from capsctl.data.loading import describe_data
from capsctl.errors import first_line
from capsctl.files import cache_folder
from capsctl.ops import templates
from capsctl.ops.backends.numba import operators as numba_kernels
from capsctl.ops.backends.table import planning
from capsctl.ops.backends.triton_check import difference
from capsctl.ops.em_routing import Windows, em_routing, make_windows
from capsctl.ops.kernels import Policy
from capsctl.ops.routing import votes_for
from capsctl.runtime import devices
from capsctl.runtime.cores import usable_cores
from capsctl.training.memory import plan_step, skeleton

_PRESETS = ("capsnet/mnist", "fast/mnist", "em/mnist")
_TOLERANCE = 1e-3


def doctor() -> dict[str, Any]:
    runtime = devices.set_up(load_config("demo").runtime, training=False)
    packages, extras = _packages()
    kernels = {}
    for name in _PRESETS:
        config = load_config(name)
        kernels[name] = plan_step(skeleton(config, describe_data(config.data)), runtime).kernels
    return {
        "platform": f"{platform.platform()}, Python {platform.python_version()}",
        "versions": {"capsctl": __version__, **packages, "triton": _version("triton")},
        "device": runtime.hardware() | {"cores": usable_cores(), "memory_bytes": runtime.memory()},
        "gpus": _gpus(),
        "kernels": kernels,
        "parity": _parity(runtime),
        "extras": extras,
        "plugins": [
            f"{registry.kind} {name} ({entry.plugin})"
            for registry in REGISTRIES.values()
            for name, entry in registry.items()
            if entry.plugin
        ],
        "cache": _cache(),
    }


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _packages() -> tuple[dict[str, str | None], dict[str, dict[str, str | None]]]:
    """The versions of what capsctl needs, and of what each extra adds."""
    found: dict[str, dict[str, str | None]] = {"": {}}
    for line in importlib.metadata.requires("capsctl") or [] if _version("capsctl") else ["torch"]:
        name, extra = re.split(r"[^\w.-]", line)[0], re.findall(r"extra == .(\w+)", line)
        if extra != ["dev"]:
            found.setdefault("".join(extra), {})[name] = _version(name)
    return found.pop(""), found


def _gpus() -> dict[str, str]:
    gpus = {}
    for name in (f"cuda:{number}" for number in range(torch.cuda.device_count())):
        problem = devices.problem_with(name)
        gpus[name] = (
            f"not usable: {problem}" if problem else f"works: {torch.cuda.get_device_name(name)}"
        )
    if not gpus:
        gpus["cuda"] = f"not usable: {_why_no_cuda()}"
    problem = devices.problem_with("mps")
    return gpus | {"mps": f"not usable: {problem}" if problem else "works"}


def _why_no_cuda() -> str:
    if not torch.backends.cuda.is_built():
        return "this PyTorch was built without CUDA"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        reason = first_line(error).partition(". ")[0]
        return f"{reason} (PyTorch is built for CUDA {torch.version.cuda})"
    return devices.ABSENT


def _em(*tensors: Tensor, kernels: Policy) -> Tensor:
    (poses, activations, weight, betas) = tensors
    windows = Windows(*(part.to(poses.device) for part in make_windows((4, 5), 2, (3, 3), 1)))
    return em_routing(
        poses, activations.sigmoid(), weight, betas, betas, windows, kernels=kernels
    ).poses


def _votes(u: Tensor, weight: Tensor, kernels: Policy) -> Tensor:
    votes = votes_for(u, weight, kernels)
    return votes.weighted_sum(votes.agreement(ops.squash(votes.sum())).softmax(1))


def _templates(*tensors: Tensor, kernels: Policy) -> Tensor:
    layers = templates.Layers(*tensors)._replace(presence=tensors[3].sigmoid())
    pictures = torch.linspace(0, 1, 24, device=tensors[0].device).view(2, 3, 4)
    return templates.log_likelihood(layers, pictures, 0.5, kernels=kernels)


def _parity(runtime: devices.Runtime) -> list[dict[str, Any]]:
    """The largest relative difference of each tuned kernel's output and gradients."""
    operations: list[tuple[Callable[..., Tensor], list[tuple[int, ...]]]] = [
        (ops.conv2d, [(3, 1, 15, 12), (6, 1, 5, 5)]),
        (partial(ops.conv2d, stride=2), [(3, 9, 20, 23), (5, 9, 9, 9)]),
        (ops.dynamic_routing, [(9, 67, 8), (67, 7, 8, 16)]),
        (_em, [(2, 40, 4, 4), (2, 40), (18, 3, 4, 4), (3,)]),
    ]
    cases = [(*case, Policy("tuned", compiled=False)) for case in operations]
    cases.append((_votes, operations[2][1], Policy("tuned")))
    if runtime.device.type == "cuda":
        cases.append((*operations[2], Policy("tuned", triton=True)))
    elif runtime.device.type == "cpu" and numba_kernels.works():
        operations.append((partial(ops.max_pool2d, size=3, stride=2), [(3, 9, 20, 23)]))
        operations.append((partial(ops.batch_norm, relu=True), [(3, 9, 7, 5), (9,), (9,)]))
        operations.append((_templates, [(2, 3, 4, 5), (2, 3, 4, 5), (2, 3, 6), (2, 3), (2, 2)]))
        cases += [(*case, Policy("tuned")) for case in operations]
    rows, generator = [], torch.Generator().manual_seed(0)
    for operation, shapes, tuned in cases:
        with planning(runtime.device, autocast=False) as chosen:
            operation(*(torch.empty(shape, device="meta") for shape in shapes), kernels=tuned)
        name = "Triton routing" if tuned.triton else chosen[0]
        leaves = [
            (0.3 * torch.randn(s, generator=generator)).to(runtime.device).requires_grad_()
            for s in shapes
        ]
        try:
            if name not in chosen:
                raise ValueError("it is not installed, or failed its own check")
            outputs = [operation(*leaves, kernels=k) for k in (tuned, Policy("reference"))]
            error = difference(
                *([y.detach(), *torch.autograd.grad(y.sin().sum(), leaves)] for y in outputs)
            )
            rows.append({"kernel": name, "difference": error, "agrees": error <= _TOLERANCE})
        except Exception as failure:  # the report matters most when something is broken
            rows.append(
                {
                    "kernel": name,
                    "error": first_line(failure),
                    "agrees": None if name not in chosen else False,
                }
            )
    return rows


def _cache() -> dict[str, Any]:
    folder = cache_folder()
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return {
        "path": str(folder),
        "writable": os.access(nearest, os.W_OK),
        "bytes": sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()),
        "free_bytes": shutil.disk_usage(nearest).free,
    }

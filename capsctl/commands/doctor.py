"""`capsctl doctor`: what this machine has, and whether the tuned kernels are right on it."""

import importlib.metadata
import os
import platform
import re
import shutil
import warnings
from typing import Any

import torch

from capsctl import __version__
from capsctl.config import load_config
from capsctl.config.registry import REGISTRIES
from capsctl.data.loading import describe_data
from capsctl.errors import first_line
from capsctl.files import cache_folder
from capsctl.ops.samples import Case, cases
from capsctl.runtime import devices
from capsctl.runtime.cores import usable_cores
from capsctl.training.memory import plan_step, skeleton

_PRESETS = ("capsnet/mnist", "fast/mnist", "em/mnist")


def doctor() -> dict[str, Any]:
    """Gather the report: versions, devices, kernels, extras, plug-ins and the cache."""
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
        "parity": [_parity(case) for case in cases(runtime.device, runtime.dtype)],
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
    """Return the versions of what capsctl needs, and of what each extra adds."""
    found: dict[str, dict[str, str | None]] = {"": {}}
    is_installed = _version("capsctl") is not None  # and not just run from a clone
    requirements = importlib.metadata.requires("capsctl") if is_installed else None
    for line in requirements or ["torch"]:
        name, extra = re.split(r"[^\w.-]", line)[0], re.findall(r"extra == .(\w+)", line)
        if extra != ["dev"]:
            found.setdefault("".join(extra), {})[name] = _version(name)
    return found.pop(""), found


def _gpus() -> dict[str, str]:
    """Say of each kind of GPU that it works, or why it does not."""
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
    """Find the reason that PyTorch sees no CUDA device."""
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


def _parity(case: Case) -> dict[str, Any]:
    """Compare a tuned kernel's output and gradients with the reference's."""
    try:
        error = case.error()
    except Exception as failure:  # the report matters most when something is broken
        return {"kernel": case.kernel, "error": first_line(failure), "agrees": False}
    return {"kernel": case.kernel, "difference": error, "agrees": error <= case.tolerance}


def _cache() -> dict[str, Any]:
    """Describe the cache folder, which need not exist yet."""
    folder = cache_folder()
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return {
        "path": str(folder),
        "writable": os.access(nearest, os.W_OK),
        "bytes": sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()),
        "free_bytes": shutil.disk_usage(nearest).free,
    }

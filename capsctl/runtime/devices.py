"""Where and how a model runs: its device, precision and kernels."""

import logging
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
import torch
from torch import nn

from capsctl.config.schema import RuntimeConfig
from capsctl.errors import UserError, first_line
from capsctl.nn import set_kernels
from capsctl.ops.kernels import Policy
from capsctl.runtime.allocator import keep_freed_memory, owns_process
from capsctl.runtime.cores import usable_cores
from capsctl.runtime.idle_threads import sleep_while_crowded

log = logging.getLogger(__name__)

ABSENT = "PyTorch finds none"


@dataclass(frozen=True)
class Runtime:
    """A device, with the config's choices of precision and kernels applied to it."""

    config: RuntimeConfig
    device: torch.device
    lean: bool = False  # whether memory is too short for the fastest kernels

    @property
    def tuned(self) -> bool:
        """Say whether anything but the reference kernels may run."""
        return self.config.kernels != "reference"

    @property
    def policy(self) -> Policy:
        """Give a layer's kernels. Training adds Triton's, once they pass their trial."""
        return Policy(self.config.kernels, lean=self.lean)

    @property
    def dtype(self) -> torch.dtype:
        """Give the precision of training's matrix products. Evaluation is always in float32."""
        asked = self.config.precision
        if asked not in ("auto", "fastest"):
            return getattr(torch, asked)
        if not self.tuned:
            return torch.float32
        if self.device.type == "cpu" and asked == "fastest" and cpu_has_bfloat16():
            return torch.bfloat16
        if self.device.type != "cuda":
            return torch.float32
        is_old = torch.cuda.is_available() and torch.cuda.get_device_capability(self.device)[0] < 8
        return torch.float16 if is_old else torch.bfloat16

    def place(self, model: nn.Module) -> None:
        """Move a model to the device, and give it the kernels and memory layout that suit it."""
        model.to(self.device)
        set_kernels(model, self.policy)
        if self.tuned and self.device.type != "mps":
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                    layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        """Return the context in which a forward pass runs in `dtype`."""
        enabled = self.dtype != torch.float32
        # Cached casts of the weights would be captured by a CUDA graph and go stale.
        return torch.autocast(
            self.device.type, self.dtype if enabled else None, enabled, cache_enabled=False
        )

    def memory(self) -> int:
        """Return the bytes that the device has, or that a container's limit leaves."""
        if self.device.type == "cuda":
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        total = int(psutil.virtual_memory().total)
        for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
            if Path(file).exists() and (limit := Path(file).read_text().strip()).isdigit():
                total = min(total, int(limit))
        return total

    def hardware(self) -> dict[str, object]:
        """Describe the device and its settings, for a run's results."""
        name = (
            torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else _cpu_name()
        )
        return {
            "device": self.device.type,
            "name": name,
            "threads": torch.get_num_threads(),
            "precision": str(self.dtype).removeprefix("torch."),
            "kernels": self.config.kernels,
        }

    def describe(self, kernels: list[str]) -> str:
        """Describe the device in one line, with the tuned `kernels` that will run."""
        facts = self.hardware()
        threads = f", threads: {facts['threads']}" if self.device.type == "cpu" else ""
        used = f"tuned kernels: {', '.join(kernels) or 'none is needed'}"
        used = used if self.tuned else "reference kernels"
        return f"{self.device} ({facts['name']}{threads}), {facts['precision']}, {used}"


def set_up(config: RuntimeConfig, training: bool = True) -> Runtime:
    """Choose the device, and set PyTorch's threads and flags for it.

    A program that only loads a model keeps its own settings, as they belong to the whole process.
    """
    device = choose_device(config.device)
    if config.threads is not None:
        torch.set_num_threads(config.threads)
    elif (training or owns_process()) and torch.get_num_threads() > usable_cores():
        torch.set_num_threads(usable_cores())
    if owns_process() and torch.get_num_threads() > 1:
        sleep_while_crowded(torch.get_num_threads())
    if config.kernels != "reference":
        keep_freed_memory()
    if training and owns_process():
        # Long trainings make many gradients below 1e-38, and Intel's processors compute with those
        # several times more slowly. Threads inherit the setting, so it comes before any work.
        torch.set_flush_denormal(True)
    if training and device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = config.kernels != "reference" and not config.deterministic
        torch.backends.cudnn.allow_tf32 = config.precision != "float32"  # else PyTorch's default
    elif device.type == "cuda" and (owns_process() or _borrowers):
        torch.backends.cudnn.allow_tf32 = False  # scores are the same in every command
    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    return Runtime(config, device)


_borrowers = 0


@contextmanager
def borrowed_process() -> Iterator[None]:
    """Put PyTorch's settings and generators back after a call from someone else's program."""
    global _borrowers
    cudnn, threads = torch.backends.cudnn, torch.get_num_threads()
    flags = cudnn.benchmark, cudnn.allow_tf32
    deterministic = torch.are_deterministic_algorithms_enabled()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    _borrowers += 1
    try:
        with torch.random.fork_rng(devices=gpus), torch.enable_grad():
            yield
    finally:
        _borrowers -= 1
        torch.set_num_threads(threads)
        cudnn.benchmark, cudnn.allow_tf32 = flags
        if torch.are_deterministic_algorithms_enabled() != deterministic:
            torch.use_deterministic_algorithms(deterministic)


@cache
def problem_with(name: str) -> str | None:
    """Say why a device cannot be used, or return None if it can.

    It runs a small kernel, as only that shows that the driver, the wheel and the card agree.
    """
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        return ABSENT
    if device.type == "mps" and not torch.backends.mps.is_available():
        return ABSENT
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=device).mul(2).sum().item()
    except (RuntimeError, AssertionError) as error:
        return first_line(error)
    return None


def choose_device(name: str) -> torch.device:
    """Turn `runtime.device` into a device that works. `auto` prefers CUDA, then MPS."""
    cuda = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    is_distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if name == "auto":
        options = [cuda] if is_distributed else [cuda, "mps"]  # MPS tensors cannot be exchanged
        for option in options:
            if (problem := problem_with(option)) is None:
                return torch.device(option)
            if is_distributed and torch.cuda.device_count():  # or it alone would take the CPU
                return choose_device(cuda)
            if problem != ABSENT:
                log.warning(f"Using the CPU, as {option} does not work: {problem}.")
        return torch.device("cpu")
    name = cuda if name == "cuda" else name
    if name == "mps" and is_distributed:
        raise UserError("Several processes cannot train on MPS. Set runtime.device=cpu.")
    if problem := problem_with(name):
        raise UserError(
            f"This machine has no device '{name}' that works: {problem}. "
            "Set runtime.device=auto or cpu; `capsctl doctor` says more."
        )
    return torch.device(name)


def cpu_has_bfloat16() -> bool:
    """Say whether the processor multiplies in bfloat16. Others emulate it, which is very slow."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def _cpu_name() -> str:
    """Return the processor's model name, which only Linux gives in full."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())

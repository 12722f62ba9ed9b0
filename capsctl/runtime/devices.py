"""Where and how a model runs: its device, precision and kernels."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from torch import nn

from capsctl.config.schema import RuntimeConfig
from capsctl.errors import UserError
from capsctl.nn import set_kernels
from capsctl.runtime.allocator import keep_freed_memory, owns_process


@dataclass(frozen=True)
class Runtime:
    config: RuntimeConfig
    device: torch.device
    dtype: torch.dtype  # of training's matrix products; evaluation is always in float32

    @property
    def tuned(self) -> bool:
        return self.config.kernels != "reference"

    def place(self, model: nn.Module) -> None:
        model.to(self.device)
        set_kernels(model, self.config.kernels)
        if self.tuned and self.device.type != "mps":
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                    layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def autocast(self) -> torch.autocast:
        enabled = self.dtype != torch.float32
        # Cached casts of the weights would be captured by a CUDA graph and go stale.
        return torch.autocast(
            self.device.type, self.dtype if enabled else None, enabled, cache_enabled=False
        )

    def memory(self) -> int:
        """The bytes that the device has, or that a container's limit leaves."""
        if self.device.type == "cuda":
            return int(torch.cuda.get_device_properties(self.device).total_memory)
        total = int(psutil.virtual_memory().total)
        for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
            if Path(file).exists() and (limit := Path(file).read_text().strip()).isdigit():
                total = min(total, int(limit))
        return total

    def hardware(self) -> dict[str, object]:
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

    def describe(self) -> str:
        facts = self.hardware()
        threads = f", threads: {facts['threads']}" if self.device.type == "cpu" else ""
        kernels = {"auto": "tuned kernels where they pay"}.get(
            self.config.kernels, f"{self.config.kernels} kernels"
        )
        return f"{self.device} ({facts['name']}{threads}), {facts['precision']}, {kernels}"


def set_up(config: RuntimeConfig, training: bool = True) -> Runtime:
    """Loading a model from a library leaves the process's CUDA settings alone."""
    device = _choose_device(config.device)
    if config.threads is not None:
        torch.set_num_threads(config.threads)
    if config.kernels != "reference":
        keep_freed_memory()
    if training and device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = config.kernels != "reference" and not config.deterministic
        torch.backends.cudnn.allow_tf32 = config.precision != "float32"  # else PyTorch's default
    elif device.type == "cuda" and owns_process():
        torch.backends.cudnn.allow_tf32 = False  # scores are the same in every command
    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    return Runtime(config, device, _choose_dtype(config, device))


def is_available(name: str) -> bool:
    if name.startswith("cuda"):
        return int(name.partition(":")[2] or 0) < torch.cuda.device_count()
    return name != "mps" or torch.backends.mps.is_available()


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        name = next(option for option in ("cuda", "mps", "cpu") if is_available(option))
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if not is_available(name):
        raise UserError(f"This machine has no device '{name}'. Set runtime.device=auto or cpu.")
    return torch.device(name)


def _choose_dtype(config: RuntimeConfig, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if device.type != "cuda" or config.kernels == "reference":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())

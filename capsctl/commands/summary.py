"""`capsctl summary`: a model's layers, sizes and memory, without data or weights."""

import statistics
import timeit
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from capsctl.config import Config
from capsctl.data.loading import describe_data
from capsctl.data.spec import DataSpec
from capsctl.models import Network
from capsctl.models.backbones import Backbone
from capsctl.nn import set_kernels
from capsctl.nn.capsules import RoutingLayer
from capsctl.runtime.devices import Runtime, choose_device, set_up
from capsctl.training.memory import plan_step, skeleton


def _count_parameters(module: nn.Module | None) -> int:
    return 0 if module is None else sum(parameter.numel() for parameter in module.parameters())


def count_flops(config: Config, spec: DataSpec) -> int:
    """Count the operations in one image's products and convolutions, by the plain equations.

    The decoder is left out.
    """
    network = skeleton(config, spec).eval()
    set_kernels(network, "reference")
    with FlopCounterMode(display=False) as counter:
        network(torch.empty(1, spec.channels, *spec.size, device="meta"))
    return counter.get_total_flops()


@torch.no_grad()
def _timings(config: Config, spec: DataSpec) -> dict[str, Any]:
    """Measure median latency and throughput, with random weights on generated pixels."""
    network, runtime = Network(config, spec).eval(), set_up(config.runtime, training=False)
    runtime.place(network)

    def seconds(count: int) -> float:
        images = torch.rand(count, spec.channels, *spec.size, device=runtime.device)
        # Copying the scores to the CPU waits until a GPU has computed them.
        timer = timeit.Timer(lambda: network.classify(images).scores.cpu())
        timer.timeit(1)  # the first call compiles kernels
        calls_in_a_second = round(1 / timer.timeit(1))
        repeats = min(200, max(3, calls_in_a_second))
        return statistics.median(timer.repeat(repeats, 1))

    size = config.train.batch_size
    return {
        "latency_seconds": seconds(1),
        "images_per_second": size / seconds(size),
        "hardware": runtime.hardware(),
    }


def summarize(config: Config, time: bool = False) -> dict[str, Any]:
    """Describe the model that a config builds, and with `time`, measure its speed too."""
    spec = describe_data(config.data)
    network = skeleton(config, spec)
    routing = [module for module in network.modules() if isinstance(module, RoutingLayer)]
    # A named device need not be this machine's, so Triton cannot be tried on it.
    settings = config.runtime.model_copy(update={"triton": False})
    name = config.runtime.device
    device = choose_device(name) if name == "auto" else torch.device(name)
    plan = plan_step(network, Runtime(settings, device))
    return {
        "model": config.model.name,
        "data": config.data.title,
        "input": [spec.channels, *spec.size],
        "task": network.task.name,
        "classes": list(spec.classes),
        "parameters": {
            "total": _count_parameters(network),
            "routing": sum(map(_count_parameters, routing)),
            "decoder": _count_parameters(network.decoder),
        },
        "flops": count_flops(config, spec),
        "primary_capsules": network.encoder.primary_capsules,
        "routed_capsules": network.encoder.routed_capsules,
        "batch_size": config.train.batch_size,
        "memory_bytes": plan.memory,
        "device": device.type,
        "kernels": plan.kernels,
        "layers": _layers(network),
    } | (_timings(config, spec) if time else {})


def _layers(network: Network) -> list[dict[str, Any]]:
    """List the layers that have weights, in the order in which they run. A backbone is one."""
    rows: list[dict[str, Any]] = []

    def watch(name: str, module: nn.Module) -> None:
        """Have this module add a row when it runs, or else its children, if it only holds them."""

        def note(layer: nn.Module, inputs: object, output: Any) -> None:
            while isinstance(output, tuple):
                output = output[0]
            shape = output.shape[1:]
            kind = type(layer).__name__
            rows.append(
                {
                    "name": name,
                    "kind": kind,
                    "output": list(shape),
                    "parameters": _count_parameters(layer),
                }
            )

        if isinstance(module, Backbone | RoutingLayer) or list(module.parameters(recurse=False)):
            module.register_forward_hook(note)
        else:
            for child_name, child in module.named_children():
                watch(f"{name}.{child_name}".lstrip("."), child)

    watch("", network.encoder)
    images = torch.empty(2, network.spec.channels, *network.spec.size, device="meta")
    if network.decoder is None:
        network(images)
    else:
        watch("decoder", network.decoder)
        network.task.draw(network, network(images))
    return rows

"""Estimating what a training needs before anything is allocated."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.config import Config
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError
from capsctl.models import Network
from capsctl.nn import set_kernels
from capsctl.ops.backends.table import planning
from capsctl.ops.kernels import Policy
from capsctl.runtime.devices import Runtime
from capsctl.training.step import Objective

_HOW_TO_NEED_LESS = (
    "Lower train.batch_size or raise train.accumulate; lower data.image_size; "
    "or use the `custom` preset, which downsamples large images."
)
_PROCESS_BYTES = 1e9  # Python and PyTorch themselves
_BYTES_A_WEIGHT = 24  # itself, its gradient, Adam's two moments, and two passing copies
_TEMPORARIES = 2.5  # for each byte that is saved for the backward pass


def skeleton(config: Config, spec: DataSpec) -> Network:
    """Build the model on PyTorch's meta device, where it has shapes but takes no memory."""
    try:
        with torch.device("meta"):
            return Network(config, spec)
    except (RuntimeError, TypeError) as error:
        if "overflow" not in str(error).lower():
            raise
        raise UserError(
            f"This model is far too large for any machine. {_HOW_TO_NEED_LESS}"
        ) from error


class StepPlan(NamedTuple):
    """What one training step will need, and which kernels it will run."""

    memory: int  # a rough peak, in bytes
    kernels: list[str]  # the tuned ones only


def plan_step(
    network: Network, runtime: Runtime, processes: int = 1, policy: Policy | None = None
) -> StepPlan:
    """Estimate a step's memory and list its kernels, by a forward pass of a `skeleton`.

    The estimate rests on the tensors that the pass saves for the backward pass.
    """
    config = network.config
    size = divide_rounding_up(config.train.batch_size, config.train.accumulate * processes)
    # Tensors are told apart by their storage, so that the views of one are counted once.
    weights = {parameter.untyped_storage()._cdata for parameter in network.parameters()}
    saved: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage()._cdata] = tensor.untyped_storage().nbytes()
        return tensor

    probe_size = min(size, 128)  # the rest is extrapolated
    set_kernels(network, policy or runtime.policy)
    batch = network.task.example_batch(probe_size, "meta")
    with (
        planning(runtime.device, runtime.dtype != torch.float32) as kernels,
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(count, lambda t: t),
    ):
        Objective(network)(batch, batch.images.new_zeros(()))
    saved_bytes = sum(nbytes for key, nbytes in saved.items() if key not in weights)
    activations = saved_bytes * size / probe_size
    parameters = sum(parameter.numel() for parameter in network.parameters())
    memory = _PROCESS_BYTES + _BYTES_A_WEIGHT * parameters + _TEMPORARIES * activations
    return StepPlan(int(memory), list(dict.fromkeys(kernels)))


def fit_in_memory(
    config: Config, spec: DataSpec, runtime: Runtime, processes: int, images: int
) -> tuple[Runtime, list[str]]:
    """Choose a runtime under which the training fits in memory, and give it with its kernels.

    If the usual kernels need too much, it takes the lean ones. If those do too, it refuses.
    """
    train = config.train.model_copy(update={"batch_size": min(config.train.batch_size, images)})
    network = skeleton(config.model_copy(update={"train": train}), spec)
    available = runtime.memory()
    needed, kernels = plan_step(network, runtime, processes)
    if needed > available:
        runtime = replace(runtime, lean=True)
        needed, kernels = plan_step(network, runtime, processes)
    if needed > available:
        capsules = network.encoder.primary_capsules
        detail = f", with {capsules:,} primary capsules," if capsules else ""
        raise UserError(
            f"This config{detail} needs about {needed / 1e9:,.1f} GB, and the device has "
            f"{available / 1e9:.1f} GB. {_HOW_TO_NEED_LESS}"
        )
    return runtime, kernels

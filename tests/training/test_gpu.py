"""The checks and fallbacks run anywhere, with stand-ins. Tests marked `gpu` need a real device."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import capsctl
from capsctl.config import load_config
from capsctl.config.registry import MODELS
from capsctl.data.loading import describe_data, load_dataset
from capsctl.models import Network
from capsctl.ops.backends import routing_blocked, triton_check
from capsctl.runtime.devices import Runtime, set_up
from capsctl.runtime.distributed import Team
from capsctl.training.graph import try_graph
from capsctl.training.loop import Trainer
from capsctl.training.memory import make_fit, plan_step, skeleton
from capsctl.training.recorder import Recorder

from helpers import SMALL_MODELS, TINY, cli, metrics, refused, results, same_weights, train

MODERN = [*SMALL_MODELS["fast"], "model.downsample=pool", "model.decoder_norm=true"]
MODERN += ["train.optimizer=muon", "train.average_decay=0.9"]


def make_trainer(*overrides):
    config = load_config("demo", [*TINY[4:], *(overrides or TINY[1:4]), "train.epochs=2"])
    dataset, runtime = load_dataset(config.data, 0), set_up(config.runtime)
    torch.manual_seed(0)
    network = Network(config, dataset.spec)
    runtime.place(network)
    return Trainer(network, dataset, runtime, Team())


@pytest.mark.parametrize("fault", [None, "output", "gradient", "crash"])
def test_triton_is_taken_only_if_it_agrees(warnings, monkeypatch, fault):
    def kernel(u, weight, a, *rest):
        s = routing_blocked.routing_pass(
            u, weight, a.detach() + 0 * a if fault == "gradient" else a, *rest
        )
        return 1 / 0 if fault == "crash" else s * (1.01 if fault == "output" else 1)

    pytest.importorskip("triton")
    monkeypatch.setattr(triton_check, "routing_pass", kernel)
    agrees = triton_check.agrees.__wrapped__(torch.device("cpu"), (72, 10, 8, 16), True, False)
    assert agrees == (fault is None) == ("Not using Triton" not in warnings.text)


def planned(preset, *overrides, device="cuda", lean=False):
    config = load_config(preset, overrides)
    runtime = Runtime(config.runtime, torch.device(device), lean)
    return plan_step(skeleton(config, describe_data(config.data)), runtime)


@pytest.mark.parametrize(
    ("arguments", "kernels"),
    [
        ("capsnet/mnist", ["Triton routing"]),
        ("capsnet/mnist runtime.triton=false", ["blocked routing"]),
        ("capsnet/mnist runtime.deterministic=true", ["blocked routing"]),
        ("capsnet/mnist model.routing=uniform", ["blocked routing"]),
        ("capsnet/mnist runtime.kernels=reference", []),
        ("efficient/mnist", []),
    ],
)
def test_only_the_kernels_that_will_run_are_named(monkeypatch, arguments, kernels):
    monkeypatch.setattr(triton_check, "agrees", lambda *case: True)
    pytest.importorskip("triton")
    assert planned(*arguments.split()).kernels == kernels


def test_evaluation_may_take_triton_too(trained):
    assert capsctl.load(trained).network.encoder.routing[0].kernels.triton


def test_ems_memory_is_that_of_the_kernel_that_will_run(monkeypatch):
    stored, blocked = (planned("em/smallnorb-large", lean=lean) for lean in (False, True))
    assert stored.memory > 40e9 > 10e9 > blocked.memory
    config = load_config("em/smallnorb-large")
    for memory, kernels in ((1e12, []), (16e9, ["blocked EM routing"])):
        monkeypatch.setattr(Runtime, "memory", lambda self, memory=memory: memory)
        gpu = Runtime(config.runtime, torch.device("cuda"))
        runtime, chosen = make_fit(config, describe_data(config.data), gpu, 1, 10**6)
        assert chosen == kernels and runtime.policy.lean == bool(kernels)


def test_a_gpu_that_cannot_run_a_kernel_gives_way_to_the_cpu(monkeypatch, trained):
    def ones(*shape, device=None, real=torch.ones, **more):
        if device is not None and torch.device(device).type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available")
        return real(*shape, device=device, **more)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    errors = cli("train", *TINY, "train.max_steps=1").err
    assert "Using the CPU" in errors and "no kernel image" in errors
    assert capsctl.load(trained).device.type == "cpu"
    assert "no kernel image" in refused("train", *TINY, "runtime.device=cuda")


def faithful_capture(work):
    """Like a graph, it trains while warming up, and always answers in one tensor."""
    result = work()
    return lambda: result.copy_(work())


@pytest.mark.parametrize("settings", [[], MODERN], ids=["paper", "modern"])
def test_a_graph_trains_like_the_plain_step_through_short_batches_and_a_changing_rate(settings):
    plain, graphed = make_trainer(*settings), make_trainer(*settings)
    graphed.run_step = try_graph(graphed.training_step, *graphed.sampler(0), faithful_capture)
    for trainer in (plain, graphed):
        trainer.run(Recorder())
    torch.testing.assert_close(
        graphed.product.state_dict(), plain.product.state_dict(), rtol=0, atol=0
    )


def frozen_rate(step, batch):
    return lambda work: lambda: (step.set_schedule(0, 0), work())[1]


def stale_batch(step, batch):
    return lambda work: lambda: step(*batch)


def negated_gradients(step, batch):
    def replay(work):
        hooks = [weight.register_hook(torch.neg) for weight in step.network.parameters()]
        sums = work()
        for hook in hooks:
            hook.remove()
        return sums

    return lambda work: lambda: replay(work)


@pytest.mark.parametrize("settings", [[], MODERN], ids=["paper", "modern"])
@pytest.mark.parametrize("broken", [frozen_rate, stale_batch, negated_gradients])
def test_a_broken_graph_is_dropped_and_leaves_no_trace(warnings, broken, settings):
    trainer, before = make_trainer(*settings), make_trainer(*settings).network.state_dict()
    step, batch = trainer.training_step, trainer.sampler(0)
    assert try_graph(step, *batch, broken(step, batch)) is None
    assert "Not using a CUDA graph: it differs" in warnings.text
    torch.testing.assert_close(trainer.network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("model", SMALL_MODELS)
def test_a_step_never_reads_a_value_back(model):
    """Meta tensors have no values, so anything that would stall a GPU fails on them."""
    from capsctl.data.batches import training_batch
    from capsctl.training.step import Objective

    augmented = [
        "data.augment.rotate=9",
        "data.augment.flip=true",
        "data.augment.erase=0.2",
        "data.augment.contrast=0.2",
    ]
    trainer, meta = make_trainer(*SMALL_MODELS[model], *augmented), torch.device("meta")
    network = skeleton(trainer.config, trainer.network.spec)
    indices, keys = (tensor.to(meta) for tensor in trainer.sampler(0))
    batch = training_batch(
        trainer.train.to(meta), indices, keys, trainer.config.data.augment, network.spec
    )
    Objective(network)(batch, torch.zeros((), device=meta)).sum().backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@pytest.mark.slow
def test_every_model_and_command_keeps_the_rules_of_a_second_device(format_root):
    """A model that reads a value in its step goes along, to show that such a fault is seen."""
    script = Path(__file__).parents[1] / "second_device.py"
    names = [*(set(MODELS) - {"cnn"}), "own", "multi-label", "multimnist", "faulty"]
    done = subprocess.run(
        [sys.executable, script, format_root, *names], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (fault,) = json.loads(done.stdout)["faults"]
    assert fault.startswith("a read at cnn.py") and json.loads(done.stdout)["operations"] > 10_000


def test_deterministic_switches_on_pytorchs_deterministic_algorithms():
    make_trainer("runtime.deterministic=true", *TINY[1:4])
    assert torch.are_deterministic_algorithms_enabled()


@pytest.mark.gpu
@pytest.mark.parametrize("model", [*SMALL_MODELS.values(), MODERN], ids=[*SMALL_MODELS, "modern"])
def test_every_model_trains_in_a_graph(model):
    errors = cli("train", "demo", *TINY[4:], *model, "train.epochs=3").err
    assert "CUDA graph" in errors and "Not using" not in errors


@pytest.mark.gpu
def test_each_technique_can_be_switched_off():
    def named(*settings):
        errors = cli("train", "demo", "train.max_steps=2", "data.test_limit=20", *settings).err
        return [name for name in ("Triton routing", "CUDA graph") if name in errors]

    assert named() == ["Triton routing", "CUDA graph"]
    assert named("runtime.triton=false") == ["CUDA graph"]
    assert named("runtime.cuda_graph=false") == ["Triton routing"]


@pytest.mark.gpu
def test_the_step_does_not_synchronise():
    trainer = make_trainer()
    batch = trainer.sampler(0)
    trainer.run_step(*batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        sums = trainer.run_step(*batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sums.isfinite().all()


@pytest.mark.gpu
def test_the_gpu_follows_the_cpu_and_hands_its_run_over(tmp_path):
    shared = [*TINY, "train.epochs=3", "runtime.precision=float32"]
    gpu, cpu = (
        train(tmp_path / "gpu", *shared),
        train(tmp_path / "cpu", *shared, "runtime.device=cpu"),
    )
    assert [m["loss"] for m in metrics(gpu)] == pytest.approx(
        [m["loss"] for m in metrics(cpu)], rel=1e-2
    )
    cli("train", "--resume", gpu, "runtime.device=cpu", "train.epochs=4")
    assert results(gpu)["hardware"]["device"] == "cpu"


@pytest.mark.gpu
def test_deterministic_runs_repeat_on_a_gpu(tmp_path):
    assert same_weights(
        *(train(tmp_path / name, *TINY, "runtime.deterministic=true") for name in "ab")
    )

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
from capsctl.data.batches import training_batch
from capsctl.data.loading import describe_data
from capsctl.runtime.devices import Runtime
from capsctl.training import acceleration
from capsctl.training.graph import try_graph
from capsctl.training.memory import fit_in_memory, plan_step, skeleton
from capsctl.training.recorder import Recorder
from capsctl.training.step import Objective
from capsctl.training.variants import Variant

from helpers import (
    SMALL_AUTOENCODERS,
    SMALL_MODELS,
    TINY,
    cli,
    metrics,
    refused,
    results,
    same_weights,
    train,
)
from trainers import AUGMENTED, make_trainer

MODERN = [*SMALL_MODELS["fast"], "model.downsample=pool", "model.decoder_norm=true"]
MODERN += ["train.optimizer=muon", "train.average_decay=0.9"]


def planned(preset, *overrides, lean=False, variant="factored"):
    config = load_config(preset, overrides)
    runtime = Runtime(config.runtime, torch.device("cuda"), lean)
    policy = Variant(variant).policy(runtime)
    return plan_step(skeleton(config, describe_data(config.data)), runtime, policy=policy)


CONVOLUTIONS = ["Triton patches", "Triton input gradient"]


@pytest.mark.parametrize(
    ("arguments", "variant", "kernels"),
    [
        ("capsnet/mnist", "Triton", [*CONVOLUTIONS, "Triton routing"]),
        ("capsnet/mnist", "factored", ["blocked routing"]),
        ("capsnet/mnist", "plain", []),
        ("capsnet/mnist runtime.precision=float32", "Triton", ["blocked routing"]),
        ("capsnet/mnist model.routing=uniform", "Triton", [*CONVOLUTIONS, "blocked routing"]),
        ("capsnet/mnist runtime.kernels=reference", "factored", []),
        ("efficient/mnist", "Triton", []),
    ],
)
def test_only_the_kernels_that_will_run_are_named(arguments, variant, kernels):
    pytest.importorskip("triton")
    assert planned(*arguments.split(), variant=variant).kernels == kernels


def test_ems_memory_is_that_of_the_kernel_that_will_run(monkeypatch):
    stored, blocked = (planned("em/smallnorb-large", lean=lean) for lean in (False, True))
    assert stored.memory > 40e9 > 10e9 > blocked.memory
    config = load_config("em/smallnorb-large")
    for memory, kernels in ((1e12, []), (16e9, ["blocked EM routing"])):
        monkeypatch.setattr(Runtime, "memory", lambda self, memory=memory: memory)
        gpu = Runtime(config.runtime, torch.device("cuda"))
        runtime, chosen = fit_in_memory(config, describe_data(config.data), gpu, 1, 10**6)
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
        graphed.evaluated_model.state_dict(), plain.evaluated_model.state_dict(), rtol=0, atol=0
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
    trainer, meta = make_trainer(*SMALL_MODELS[model], *AUGMENTED), torch.device("meta")
    network = skeleton(trainer.config, trainer.network.spec)
    indices, keys = (tensor.to(meta) for tensor in trainer.sampler(0))
    batch = training_batch(
        trainer.train.to(meta), indices, keys, trainer.config.data.augment, network.spec
    )
    Objective(network)(batch, torch.zeros((), device=meta))[0].backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@pytest.mark.slow
def test_every_model_and_command_keeps_the_rules_of_a_second_device(format_root):
    """A model that reads a value in its step goes along, to show that such a fault is seen."""
    script = Path(__file__).parents[1] / "second_device.py"
    names = [
        *(set(MODELS) - {"cnn", "segment", "segcaps", "linear-masks"}),
        "own",
        "multi-label",
        "multimnist",
        "faulty",
    ]
    done = subprocess.run(
        [sys.executable, script, format_root, *names], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (fault,) = json.loads(done.stdout)["faults"]
    assert fault.startswith("a read at cnn.py") and json.loads(done.stdout)["operations"] > 10_000


def test_deterministic_switches_on_pytorchs_deterministic_algorithms():
    make_trainer("runtime.deterministic=true", *TINY[1:4])
    assert torch.are_deterministic_algorithms_enabled()


FAMILIES = SMALL_MODELS | SMALL_AUTOENCODERS | {"modern": [*MODERN, *AUGMENTED]}
FAMILIES |= {
    router: [*SMALL_MODELS["capsnet"], f"model.routing={router}", "runtime.kernels=tuned"]
    for router in ("attention", "inverted", "max-min", "self")
}
FAMILIES["float16"] = [*SMALL_MODELS["capsnet"], "runtime.precision=float16"]
FAMILIES["in-pieces"] = [*SMALL_MODELS["capsnet"], "train.accumulate=3"]


@pytest.mark.gpu
@pytest.mark.parametrize("name", FAMILIES)
def test_every_model_trains_in_a_graph(name):
    errors = cli("train", "demo", *TINY[4:], *FAMILIES[name], "train.epochs=3").err
    assert "CUDA graph" in errors and "Not using" not in errors


@pytest.mark.gpu
def test_both_stages_of_a_backbone_train_in_a_graph(monkeypatch):
    pytest.importorskip("timm")
    graphs = []
    monkeypatch.setattr(
        acceleration, "try_graph", lambda *given: graphs.append(try_graph(*given)) or graphs[-1]
    )
    backbone = "model.name=fast model.backbone=test_resnet model.pretrained=false"
    stages = "model.transfer=staged train.epochs=1 train.fine_tune_steps=5 data.val_fraction=0.02"
    cli("train", "demo", *TINY[4:], *backbone.split(), *stages.split())
    assert len(graphs) == 2 and all(graphs)


@pytest.mark.gpu
def test_data_on_the_host_trains_in_a_graph_as_it_does_on_the_device(monkeypatch):
    on_device = make_trainer("runtime.precision=float32", *TINY[1:4])
    monkeypatch.setattr(Runtime, "memory", lambda self: 1)
    on_host = make_trainer("runtime.precision=float32", *TINY[1:4])
    assert on_host.train.images.is_cpu and "CUDA graph" in on_host.accelerate().techniques
    for step in range(7):
        sums = []
        for trainer in (on_device, on_host):
            trainer.training_step.set_schedule(lr=1e-3, progress=0)
            sums.append(trainer.run_step(*trainer.sampler(step)))
        assert float(sums[1][0]) == pytest.approx(float(sums[0][0]), rel=1e-2)


@pytest.mark.gpu
def test_the_choice_is_said_and_kept_and_each_technique_can_be_switched_off(tmp_path):
    short = ["train.max_steps=25", "data.test_limit=20", "train.refit_steps=0"]
    said = cli("train", "demo", *short, "--run-dir", "all").err
    timings = results(tmp_path / "all")["timings"]
    assert set(timings["seconds"]) == {"plain", "factored", "Triton"}
    assert f"taking {timings['chosen']}" in said and "CUDA graph" in said
    assert [line["step"] for line in metrics(tmp_path / "all")] == [10, 20, 25]
    said = cli("train", "demo", *short, "runtime.triton=false", "runtime.cuda_graph=false").err
    assert "Triton" not in said and "none: runtime.cuda_graph=false" in said


@pytest.mark.gpu
def test_a_compiled_step_with_dropout_trains_in_a_graph():
    model = [*SMALL_MODELS["cnn"], "model.dropout=0.5", "runtime.compile=true"]
    errors = cli("train", "demo", *TINY[4:], *model, "train.epochs=2").err
    assert "torch.compile, CUDA graph" in " ".join(errors.split()) and "Not using" not in errors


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

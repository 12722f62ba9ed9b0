"""The checks and fallbacks run anywhere, with stand-ins. Tests marked `gpu` need a real device."""

import pytest
import torch

from capsctl.config import load_config
from capsctl.data.loading import load_dataset
from capsctl.models import Network
from capsctl.ops.backends import routing_blocked
from capsctl.runtime.devices import set_up
from capsctl.runtime.distributed import Team
from capsctl.training.graph import try_graph, try_routing_pass
from capsctl.training.loop import Trainer
from capsctl.training.recorder import Recorder

from helpers import SMALL_MODELS, TINY, cli, metrics, results, same_weights, train

MODERN = [*SMALL_MODELS["fast"], "model.downsample=pool", "model.decoder_norm=true"]
MODERN += ["train.optimizer=muon", "train.average_decay=0.9"]


def make_trainer(*overrides):
    config = load_config("demo", [*TINY[4:], *(overrides or TINY[1:4]), "train.epochs=2"])
    dataset, runtime = load_dataset(config.data, 0), set_up(config.runtime)
    torch.manual_seed(0)
    network = Network(config, dataset.spec)
    runtime.place(network)
    return Trainer(network, dataset, runtime, Team())


def test_a_routing_kernel_is_taken_only_if_it_agrees(warnings):
    def right(*arguments):
        return routing_blocked.routing_pass(*arguments)

    def wrong_gradient(u, weight, a, *rest):
        return right(u, weight, a.detach(), *rest)

    network = make_trainer().network
    for bad in (
        lambda *arguments: 1.01 * right(*arguments),
        wrong_gradient,
        lambda *arguments: 1 / 0,
    ):
        warnings.clear()
        assert not try_routing_pass(network, bad) and "Not using Triton" in warnings.text
        assert network.encoder.routing[0].routing_pass is routing_blocked.routing_pass
    assert try_routing_pass(network, right) and network.encoder.routing[0].routing_pass is right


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


def test_a_graph_that_froze_the_learning_rate_is_dropped_and_leaves_no_trace(warnings):
    trainer = make_trainer()
    step, before = trainer.training_step, make_trainer().network.state_dict()

    def frozen_capture(work):
        return lambda: (step.set_schedule(0, 0), work())[1]

    assert try_graph(step, *trainer.sampler(0), frozen_capture) is None
    assert "Not using a CUDA graph" in warnings.text
    torch.testing.assert_close(trainer.network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("model", SMALL_MODELS)
def test_a_step_never_reads_a_value_back(model):
    """Meta tensors have no values, so anything that would stall a GPU fails on them."""
    from capsctl.data.batches import training_batch
    from capsctl.training.memory import skeleton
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
        trainer.train.to(meta), indices, keys, trainer.config.data.augment, (28, 28)
    )
    Objective(network)(batch, torch.zeros((), device=meta)).sum().backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())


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
    assert make_trainer().accelerate() == ["Triton routing", "CUDA graph"]
    assert make_trainer("runtime.triton=false").accelerate() == ["CUDA graph"]
    assert make_trainer("runtime.cuda_graph=false").accelerate() == ["Triton routing"]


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

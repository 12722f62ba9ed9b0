"""The choice among a step's variants. A CPU stands in for the GPU, with timings that are given."""

import pytest
import torch

from capsctl.ops.backends import routing_blocked
from capsctl.training.autotuning import Autotuner, Timings
from capsctl.training.variants import Trial, Variant

from helpers import SMALL_AUTOENCODERS, SMALL_MODELS, TINY, cli, metrics, train
from trainers import AUGMENTED, make_trainer

SECONDS = {"plain": 3, "factored": 2, "Triton": 1, "plain compiled": 0.4, "Triton compiled": 0.5}


@pytest.fixture
def choose(monkeypatch, tmp_path):
    """Gives the name of the variant that is chosen, and those that were timed for it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Autotuner, "kernels_of", lambda self, variant: [variant.kernels])

    def run(*settings, steps=1, wrong=(), card="a card", earlier=None):
        timed = []

        def check(self, variant):
            if str(variant) in wrong:
                raise ValueError("it differs")

        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: card)
        monkeypatch.setattr(Trial, "check", check)
        monkeypatch.setattr(Trial, "seconds", lambda _, v: timed.append(str(v)) or SECONDS[str(v)])
        trainer = make_trainer(*TINY[1:4], *settings)
        tuner = Autotuner(trainer.training_step, *trainer.sampler(0), earlier or Timings())
        chosen = str(tuner.fastest(steps))
        run.timings = tuner.timings
        return chosen, timed

    return run


def test_the_fastest_is_taken_and_remembered_for_its_card_and_shape(choose):
    assert choose() == ("Triton", ["plain", "factored", "Triton"])
    assert choose() == ("Triton", [])
    assert choose(card="another")[1] == choose("train.batch_size=8")[1] != []


def test_a_resumed_run_has_its_own_timings(choose):
    choose()
    earlier = choose.timings.model_copy(update={"seconds": SECONDS | {"factored": 0.1}})
    assert choose(earlier=earlier) == ("factored", [])


def test_only_a_long_run_is_compiled_unless_the_config_says(choose):
    assert choose(steps=99)[0] == "Triton"
    assert choose("runtime.compile=true") == ("Triton compiled", ["Triton compiled"])
    assert choose(steps=1000) == ("plain compiled", ["plain compiled"])
    assert choose("runtime.compile=false", steps=1000)[0] == "Triton"
    assert choose("runtime.triton=false")[0] == "factored"


def test_a_remembered_variant_is_checked_again(choose, warnings):
    choose()
    assert choose(wrong=["Triton"])[0] == "factored"
    assert "Not using the Triton step: it differs" in warnings.text


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", [None, "output", "gradient"])
def test_a_variant_passes_only_with_the_right_gradients(monkeypatch, fault, precision):
    settings = [f"runtime.precision={precision}", "runtime.kernels=tuned", "train.batch_size=7"]
    trainer = make_trainer(*TINY[1:4], "model.routing=attention", *settings)
    step = trainer.training_step
    trial, right = Trial(step, step.feed(*trainer.sampler(0))), routing_blocked.OPERATOR
    trial.check(Variant("plain"))

    def kernel(u, weight, *rest):
        s = right(u, weight.detach() + 0 * weight if fault == "gradient" else weight, *rest)[0]
        return [1.5 * s if fault == "output" else s]

    monkeypatch.setattr(routing_blocked, "OPERATOR", kernel)
    if fault is None:
        return trial.check(Variant("Triton"))
    with pytest.raises(ValueError, match="it differs from PyTorch in the"):
        trial.check(Variant("Triton"))


TRACED = SMALL_MODELS | SMALL_AUTOENCODERS
TRACED |= {
    router: [*SMALL_MODELS["capsnet"], f"model.routing={router}"]
    for router in ("attention", "adaptive", "fan-in", "inverted", "max-min", "self", "winner")
}
TRACED |= {
    setting: [*SMALL_MODELS["mcnet"], setting]
    for setting in ("model.pooling=half", "model.pooling=window", "model.squash=tanh")
}


@pytest.mark.parametrize(
    "name",
    [name if name == "capsnet" else pytest.param(name, marks=pytest.mark.slow) for name in TRACED],
)
def test_augmentation_and_objective_trace_as_one_graph(name):
    augmented = [] if name in ("constellation", "canonical") else AUGMENTED
    trainer = make_trainer(*TRACED[name], *augmented, "runtime.kernels=tuned")
    step = trainer.training_step

    def measure(samples):
        return step.measure(samples, step.objective)

    torch.compiler.reset()
    samples, found = step.feed(*trainer.sampler(0)), []
    for function in (measure, torch.compile(measure, backend="eager", fullgraph=True)):
        torch.manual_seed(0)
        found.append(function(samples)[0])  # the loss; at the start, accuracy rests on ties
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_compiled_run_follows_the_plain_one(tmp_path):
    plain = train(tmp_path / "plain", *TINY, "train.epochs=2")
    said = cli("train", *TINY, "train.epochs=2", "runtime.compile=true", "--run-dir", "other").err
    assert "torch.compile" in said and "Not using" not in said
    losses = [[line["loss"] for line in metrics(run)] for run in (plain, tmp_path / "other")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)


def test_a_compiler_that_fails_leaves_the_run_as_it_was(tmp_path, monkeypatch):
    plain = train(tmp_path / "plain", *TINY, "train.epochs=1")
    monkeypatch.setattr(torch, "compile", lambda *given, **options: lambda *inputs: 1 / 0)
    said = cli("train", *TINY, "train.epochs=1", "runtime.compile=true", "--run-dir", "other").err
    assert "Not using the factored compiled step: division by zero" in said
    assert metrics(tmp_path / "other")[-1]["loss"] == metrics(plain)[-1]["loss"]

"""`model.squash`, `loss.margins` and `loss.function`: what a researcher changes first."""

import math

import numpy as np
import pytest
import torch

from capsctl import ops
from capsctl.config import load_config
from capsctl.config.keys import config_keys
from capsctl.errors import UserError
from capsctl.models import Network, Output
from capsctl.models.signals import SignalNet
from capsctl.nn import RoutedCapsules, set_kernels
from capsctl.ops.vectors import SQUASHES

from helpers import SMALL_MODELS, relative_error, spec_of

LENGTH_AFTER = {
    "standard": lambda length: length**2 / (1 + length**2),
    "exponential": lambda length: 1 - math.exp(-length),
    "tanh": math.tanh,
}
SQUASHING_ROUTERS = ["dynamic", "uniform", "attention", "max-min", "adaptive", "fan-in", "winner"]


def build(model, *settings):
    config = load_config("capsnet/mnist", [*SMALL_MODELS[model], *settings])
    return Network(config, spec_of((28, 28), "abc"))


@pytest.mark.parametrize("name", SQUASHES)
def test_a_squash_keeps_the_direction_and_is_finite_at_zero(name):
    s = torch.tensor([[3.0, 4], [3e-3, 4e-3], [0, 0]], requires_grad=True)
    squashed = SQUASHES[name](s)
    lengths = [LENGTH_AFTER[name](length) for length in (5, 5e-3, 0)]
    np.testing.assert_allclose(squashed.detach(), np.outer(lengths, [0.6, 0.8]), rtol=1e-5)
    assert torch.autograd.grad(squashed.sum(), s)[0].isfinite().all()


@pytest.mark.parametrize("kernels", ["reference", "auto", "tuned"])
@pytest.mark.parametrize("name", SQUASHES)
def test_every_kernel_routes_with_the_chosen_squash(name, kernels):
    layer = RoutedCapsules(32, 8, 10, 16, squash=SQUASHES[name], weight_std=0.3)
    set_kernels(layer, kernels)
    u = torch.randn(16, 32, 8)
    votes = np.einsum("bid,ijde->bije", u.double(), layer.weight.detach().double())
    logits = np.zeros(votes.shape[:3])
    for _ in range(3):
        couplings = np.exp(logits) / np.exp(logits).sum(2, keepdims=True)
        s = (couplings[..., None] * votes).sum(1)
        length = np.linalg.norm(s, axis=2, keepdims=True)
        parents = np.vectorize(LENGTH_AFTER[name])(length) * s / length
        logits += (votes * parents[:, None]).sum(3)
    assert relative_error(layer(u), torch.from_numpy(parents)) < 1e-4


@pytest.mark.parametrize(
    ("model", "router"),
    [(model, None) for model in SMALL_MODELS if "model.squash" in config_keys(model)]
    + [("capsnet", router) for router in SQUASHING_ROUTERS],
)
def test_no_layer_keeps_its_own_squash(model, router, monkeypatch):
    routing = [f"model.routing={router}"] if router else []
    network = build(model, "model.squash=tanh", *routing)

    def fail(s, dim=-1):
        raise AssertionError("a layer ignores model.squash")

    for function in (ops.squash, ops.exponential_squash):  # under whatever name it was imported
        monkeypatch.setattr(function, "__code__", fail.__code__)
    images = torch.rand(16, 1, 28, 28)
    for kernels in ("reference", "tuned"):
        set_kernels(network, kernels)
        assert network(images).scores.isfinite().all()
    for layer in network.modules():
        if isinstance(layer, RoutedCapsules):  # as `inspect` runs it
            children = torch.rand(2, layer.in_capsules, layer.weight.shape[2])
            assert layer.uniform(children).isfinite().all()
            assert layer.trace(children).support.isfinite().all()


def test_the_network_for_signals_takes_both_keys():
    settings = ["data.path=x", "model.squash=tanh", "loss.margins=[0.8,0.2,1]"]
    encoder = SignalNet(load_config("signals", settings).model, spec_of((1, 32), "abc"))
    assert encoder.primary.squash is encoder.routing[0].squash is SQUASHES["tanh"]


def loss_of(network, output, targets=((0,),)):
    return network.task.class_loss(network, output, torch.tensor(targets), 1.0).item()


def test_each_loss_by_hand():
    lengths = Output(torch.tensor([[0.6, 0.4, 0.05]]))
    assert loss_of(build("capsnet"), lengths) == pytest.approx(0.3**2 + 0.5 * 0.3**2)
    for model in ("capsnet", "deepcaps"):  # whose own margins would have hardened by now
        network = build(model, "loss.margins=[0.7,0.2,2]")
        assert loss_of(network, lengths) == pytest.approx(0.1**2 + 2 * 0.2**2)
    network = build("capsnet", "loss.function=cross-entropy")
    assert loss_of(network, lengths) == pytest.approx(math.log(1 + math.exp(-2) + math.exp(-5.5)))

    logits = lengths.scores.logit()
    network = build("cnn", "loss.function=margin")
    plain = Output(logits.softmax(1), logits=logits)
    assert loss_of(network, plain) == pytest.approx(0.3**2 + 0.5 * 0.3**2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("capsnet/mnist loss.margins=[0.1,0.9,0.5]", "an upper and a lower margin"),
        ("capsnet/mnist loss.margins=[0.9,0.1]", "should be like .0.9, 0.1, 0.5."),
        ("capsnet/mnist loss.margins=0.9", "should be like .0.9, 0.1, 0.5."),
        ("capsnet/mnist loss.margins=[0.9,0.1,-1]", "a weight of 0 or more"),
        ("capsnet/mnist-self loss.margins=[0.8,0.2,1]", "set loss.function=margin"),
        ("em/mnist loss.margins=[0.8,0.2,1]", "set loss.function=margin"),
        ("hitnet/mnist loss.margins=[0.8,0.2,1]", "set loss.function=margin"),
        ("fast/trunk model.head=dense loss.margins=[0.8,0.2,1]", "set loss.function=margin"),
        ("custom data.path=x data.task=regression loss.function=margin", "would change nothing"),
        ("segment data.path=x loss.function=margin", "would change nothing"),
        ("scae/mnist loss.function=margin", "would change nothing"),
        ("fast/trunk model.head=dense model.squash=tanh", "would change nothing"),
        ("em/mnist model.squash=tanh", "does not apply"),
        ("segment data.path=x model.squash=tanh", "does not apply"),
    ],
)
def test_a_setting_that_is_wrong_or_would_be_ignored_is_refused(settings, message):
    preset, *overrides = settings.split()
    with pytest.raises(UserError, match=message):
        load_config(preset, overrides)

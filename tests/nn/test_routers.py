"""The later routers against loop-by-loop versions in float64, which share no code with them."""

import math

import numpy as np
import pytest
import torch

from capsctl.config import load_config
from capsctl.config.registry import ROUTERS
from capsctl.models import Network
from capsctl.nn import RoutedCapsules, set_kernels

from helpers import (
    SMALL_MODELS,
    TINY,
    checkpoint,
    cli,
    digits,
    refused,
    relative_error,
    results,
    spec_of,
    train,
)

LATER = ["max-min", "adaptive", "self", "inverted", "fan-in", "winner"]
CHILDREN, DIM, PARENTS, PARENT_DIM = 6, 3, 4, 5
EACH_CHILD, EACH_PARENT = range(CHILDREN), range(PARENTS)


def squash(s):
    if not s.any():  # a parent that no child chose
        return s
    return s @ s / (1 + s @ s) * s / math.sqrt(s @ s)


def softmax(values):
    return np.array([1 / sum(math.exp(other - value) for other in values) for value in values])


def totals(votes, c):
    return [sum(c[i][j] * votes[i][j] for i in EACH_CHILD) for j in EACH_PARENT]


def agreements(votes, parents):
    return np.array([[votes[i][j] @ parents[j] for j in EACH_PARENT] for i in EACH_CHILD])


def by_agreement(votes, iterations, first, couple):
    b, c = np.zeros((CHILDREN, PARENTS)), np.full((CHILDREN, PARENTS), first)
    for _ in range(iterations):
        parents, used = [squash(s) for s in totals(votes, c)], c
        b += agreements(votes, parents)
        c = couple(b)
    return parents, used


def max_min(u, votes, iterations, lowest=0.01):
    def couple(b):
        return [lowest + (1 - lowest) * (row - min(row)) / (max(row) - min(row)) for row in b]

    return by_agreement(votes, iterations, 1.0, couple)


def fan_in(u, votes, iterations, start_with_sum=False):
    first = 1.0 if start_with_sum else 1 / CHILDREN
    return by_agreement(votes, iterations, first, lambda b: np.array([*map(softmax, b.T)]).T)


def winner(u, votes, iterations):
    def couple(b):
        return [[1.0 if logit == max(row) else 0.0 for logit in row] for row in b]

    return by_agreement(votes, iterations, 1 / PARENTS, couple)


def adaptive(u, votes, iterations, gain=3):
    c = np.ones((CHILDREN, PARENTS))
    return [squash(gain * s) for s in totals(votes, c)], c


def inverted(u, votes, iterations, **norm):
    c = np.full((CHILDREN, PARENTS), 1 / PARENTS)
    for _ in range(iterations):
        normal = [(s - s.mean()) / math.sqrt(s.var() + 1e-5) for s in totals(votes, c)]
        parents, used = [norm["norm.weight"] * s + norm["norm.bias"] for s in normal], c
        c = [softmax(row / math.sqrt(PARENT_DIM)) for row in agreements(votes, parents)]
    return parents, used


def self_routing(u, votes, iterations, gate, gate_bias):
    a, types = [math.sqrt(child @ child) for child in u], len(gate)
    poses = [math.sqrt(DIM) * u[i] / a[i] for i in EACH_CHILD]
    c = [softmax(gate[i % types] @ poses[i] + gate_bias[i % types]) for i in EACH_CHILD]
    parents = []
    for j in EACH_PARENT:
        given = sum(c[i][j] * a[i] for i in EACH_CHILD)
        pose = sum(c[i][j] * a[i] * votes[i][j] / a[i] for i in EACH_CHILD) / given
        parents.append(given / sum(a) * pose / math.sqrt(pose @ pose))
    return parents, c


def layer_of(name, iterations=3, **more):
    layer = RoutedCapsules(CHILDREN, DIM, PARENTS, PARENT_DIM, iterations, routing=name, **more)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer.double()


def test_every_built_in_router_has_such_a_test():
    built_in = {name for name, entry in ROUTERS.items() if entry.plugin is None}
    assert built_in == {*LATER, "dynamic", "uniform", "attention"}  # those are in test_routing.py


@pytest.mark.parametrize("kernels", ["reference", "tuned"])
@pytest.mark.parametrize(("iterations", "types"), [(1, None), (3, None), (2, 2)])
@pytest.mark.parametrize(
    ("name", "by_loops", "options"),
    [
        ("max-min", max_min, {}),
        ("max-min", max_min, {"lowest": 0.3}),
        ("adaptive", adaptive, {}),
        ("adaptive", adaptive, {"gain": 0.5}),
        ("fan-in", fan_in, {}),
        ("fan-in", fan_in, {"start_with_sum": True}),
        ("winner", winner, {}),
        ("inverted", inverted, {}),
        ("self", self_routing, {}),
    ],
)
def test_a_router_agrees_with_loops(name, by_loops, options, iterations, types, kernels):
    layer = layer_of(name, iterations, options=options, shared_types=types)
    set_kernels(layer, kernels)
    u, weight = torch.randn(2, CHILDREN, DIM, dtype=torch.float64), layer.weight.detach().numpy()
    learned = {key: value.numpy() for key, value in layer.router.state_dict().items()}
    found, traced = layer(u).detach(), layer.trace(u).couplings[-1].detach()
    for image, own in enumerate(u.numpy()):
        votes = [[own[i] @ weight[i % len(weight), j] for j in EACH_PARENT] for i in EACH_CHILD]
        parents, couplings = by_loops(own, votes, iterations, **options, **learned)
        np.testing.assert_allclose(found[image], parents, atol=1e-12)
        np.testing.assert_allclose(traced[image], couplings, atol=1e-12)


@pytest.mark.parametrize("name", LATER)
def test_the_tuned_gradients_are_the_references(name):
    layer, gradients = layer_of(name).float(), []
    u, direction = torch.randn(9, CHILDREN, DIM).requires_grad_(), torch.randn(PARENTS, PARENT_DIM)
    for kernels in ("reference", "tuned"):
        set_kernels(layer, kernels)
        gradients.append(torch.autograd.grad((layer(u) * direction).sum(), [u, layer.weight]))
    assert max(map(relative_error, *gradients)) < 1e-4


@pytest.mark.parametrize("name", LATER)
def test_children_of_zero_give_finite_outputs_and_gradients(name):
    """Their logits are all equal, and they have no direction and no activation."""
    layer, u = layer_of(name).float(), torch.randn(2, CHILDREN, DIM)
    u[0], u[1, :2] = 0, 0
    parents = layer(u.requires_grad_())
    parents.square().sum().backward()
    assert all(x.isfinite().all() for x in (parents, u.grad, layer.weight.grad))


@pytest.mark.slow
@pytest.mark.parametrize("name", LATER)
def test_a_router_works_in_stacked_layers_and_in_the_commands(name, tmp_path):
    settings = [*TINY, f"model.routing={name}", "model.hidden_capsules=[5]", "train.max_steps=2"]
    run = train(tmp_path / "run", *settings, "data.test_limit=4")
    report = cli("eval", run, "--json", "--attack", "fgsm", "--eps", 0.1).json
    assert report["confusion"] == results(run)["confusion"]
    report = cli("inspect", run, "--json").json
    assert bool(report["accuracy_by_iterations"]) == (name not in ("adaptive", "self"))
    assert all(0 <= vote["score"] <= 1 for vote in report["votes"])
    assert "would change nothing" in refused("train", *settings, "model.routing_bias=true")


@pytest.mark.slow
@pytest.mark.parametrize("name", LATER)
def test_a_router_exports(name, tmp_path):
    import onnxruntime

    import capsctl

    settings = [*SMALL_MODELS["fast"], f"model.routing={name}", "train.max_steps=3"]
    run = train(tmp_path / "run", "demo", *TINY[4:], *settings)
    cli("export", run, "--out", "m.onnx")
    images = torch.from_numpy(digits("test", 3)[0][:, None]) / 255
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], {"images": images.numpy()})
    np.testing.assert_allclose(scores, capsctl.load(run).scores(images), atol=1e-5)


def test_adaptive_routing_with_its_scaled_rate_learns_as_uniform_routing_does(tmp_path):
    """Its transforms are then those of uniform routing, divided by 30, at every step."""

    def transforms(name, *settings):
        short = ["train.max_steps=5", "train.lr=1e-3"]
        run = train(tmp_path / name, *TINY, "model.norm=batch", *short, *settings)
        return checkpoint(run)["weights"]["encoder.routing.0.weight"]

    uniform = transforms("uniform", "model.routing=uniform")
    scaled = transforms("scaled", "model.routing=adaptive", "model.transform_lr_scale=auto")
    unscaled = transforms("unscaled", "model.routing=adaptive")
    assert relative_error(30 * scaled, uniform) < 0.01
    assert relative_error(30 * unscaled, uniform) > 0.3


@pytest.mark.parametrize(("model", "count"), [("fast", 1), ("ms-capsnet", 3), ("dcnet-plus", 4)])
def test_the_scaled_rate_reaches_all_transforms_and_nothing_else(model, count):
    settings = [*SMALL_MODELS[model], "model.routing=max-min", "model.transform_lr_scale=auto"]
    network = Network(load_config("demo", settings), spec_of((28, 28), "abcd"))
    assert list(network.encoder.lr_scales().values()) == [1 / 4] * count

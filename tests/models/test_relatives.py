"""What is particular to each of CapsNet's later relatives."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from capsctl.config import load_config
from capsctl.data.loading import describe_data
from capsctl.models import Network
from capsctl.models.deepcaps import RoutedConv
from capsctl.models.hitnet import centripetal_loss
from capsctl.models.mlcn import Separable

from helpers import SMALL_MODELS, cli, relative_error, results, train


def build(name, *overrides):
    config = load_config(f"{name}/mnist", [*SMALL_MODELS[name][1:], *overrides])
    return Network(config, describe_data(config.data))


def children_of(network):
    seen = []
    network.encoder.routing.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    network(torch.rand(16, 1, 28, 28))
    return seen[0]


def test_ms_capsnet_has_three_sizes_of_capsule_and_drops_whole_ones():
    network = build("ms-capsnet", "model.primary_types=2", "model.dropout=0.5")
    sizes = torch.tensor([4, 4, 8, 8, 12, 12]).repeat(36)
    assert (network.encoder.routing[0].weight.any(3).sum(2) == sizes[:, None]).all()
    assert ((children_of(network.eval()) != 0).sum(2) == sizes).all()
    values = (children_of(network.train()) != 0).sum(2)
    assert ((values == sizes) | (values == 0)).all() and 0.45 < (values == 0).float().mean() < 0.55


def test_pathcapsnet_drops_whole_paths():
    children = children_of(build("pathcapsnet", "model.primary_types=4"))
    alive = (children != 0).unflatten(1, (49, 4)).float().mean((1, 3))  # [B,paths]
    assert set(alive.flatten().tolist()) == {0, 1} and 0.25 < alive.mean() < 0.75


@pytest.mark.parametrize("name", ["ms-capsnet", "mlcn", "pathcapsnet", "hitnet"])
def test_a_rival_can_have_batch_norm_after_each_convolution(name):
    network, ran = build(name, "model.norm=batch"), []
    for layer in network.encoder.modules():
        if isinstance(layer, torch.nn.Conv2d | Separable | torch.nn.BatchNorm2d):
            layer.register_forward_hook(lambda layer, *_: ran.append(layer))
    network(torch.rand(2, 1, 28, 28))
    is_norm = [isinstance(layer, torch.nn.BatchNorm2d) for layer in ran]
    assert ran and is_norm == [False, True] * (len(ran) // 2)


def test_xis_capsnet_has_one_more_convolution():
    summary = cli("summary", "capsnet/cifar10-xi", "--json").json
    maps = [layer["output"] for layer in summary["layers"] if layer["kind"] == "Conv2d"]
    assert maps == [[256, 24, 24], [256, 16, 16], [256, 4, 4]]


def test_mlcns_folded_filter_is_its_three_convolutions():
    layer, images = Separable(3, 5), torch.randn(2, 3, 9, 8)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    mixed = F.conv2d(images, layer.first[..., None, None], layer.first_bias)
    apart = F.conv2d(mixed, layer.own, groups=5)
    expected = F.conv2d(apart, layer.last[..., None, None], layer.last_bias)
    assert relative_error(layer(images), expected) < 1e-5


def test_each_lane_gives_one_dimension_and_a_score_never_passes_one():
    network, images = build("mlcn", "model.lanes=3"), torch.rand(2, 1, 28, 28)
    before = network(images).capsules
    network.encoder.lanes[1][-1].weight.detach().neg_()
    torch.testing.assert_close(network(images).capsules, before * torch.tensor([1, -1, 1]))
    for lane in network.encoder.lanes:
        lane[-1].weight.detach()[4] *= 1e9
    scores, capsules, _ = network(images)
    assert capsules[0, 4].norm().item() == pytest.approx(math.sqrt(3), rel=1e-3)
    assert scores[0, 4].item() == pytest.approx(1, rel=1e-3)


def test_the_centripetal_loss_by_hand():
    distances, present = torch.tensor([[0.05, 1.2], [0.35, 0.85]]), torch.tensor([[1.0, 0]] * 2)
    hit = 0.2 * 0.1 + 0.4 * 0.1 + 0.6 * 0.05
    assert centripetal_loss(distances, present).tolist() == pytest.approx([0, hit + 0.5 * 0.01])
    network = build("hitnet")
    scores, capsules, _ = network(torch.rand(4, 1, 28, 28))
    distances, present = (capsules - 0.5).norm(dim=2), torch.eye(10)[:4]
    assert torch.equal(scores.argmax(1), distances.argmin(1))
    expected = centripetal_loss(distances, present)
    assert relative_error(network.encoder.loss(scores, present, 0), expected) < 1e-5


def test_deepcaps_routed_convolution_agrees_with_loops():
    layer, capsules = RoutedConv(2, 3, 3).double(), torch.randn(1, 6, 2, 3, dtype=torch.float64)
    weight = layer.conv.weight.detach().numpy().reshape(2, 3, 3, 3, 3)
    padded = np.pad(capsules.numpy().reshape(2, 3, 2, 3), [(0, 0), (0, 0), (1, 1), (1, 1)])
    parents = list(np.ndindex(2, 2, 3))  # type, row, column
    votes = {
        (i, j, y, x): (weight[j] * padded[i, :, y : y + 3, x : x + 3]).sum((1, 2, 3))
        for i in range(2)
        for j, y, x in parents
    }
    b, expected = dict.fromkeys(votes, 0.0), np.zeros((2, 3, 2, 3))
    for _ in range(3):
        c = {k: math.exp(b[k]) / sum(math.exp(b[k[0], *p]) for p in parents) for k in votes}
        for j, y, x in parents:
            s = sum(c[i, j, y, x] * votes[i, j, y, x] for i in range(2)) + np.float32(0.1)
            expected[j, :, y, x] = s * math.sqrt(s @ s) / (1 + s @ s)
            for i in range(2):
                b[i, j, y, x] += votes[i, j, y, x] @ expected[j, :, y, x]
    np.testing.assert_allclose(layer(capsules).detach().reshape(2, 3, 2, 3), expected, atol=1e-12)


def test_deepcaps_margins_harden_and_its_decoder_knows_no_class():
    network = build("deepcaps").eval()
    scores, present = torch.tensor([[0.9, 0.1]]), torch.tensor([[1.0, 0]])
    early, late = (network.encoder.loss(scores, present, torch.tensor(p)) for p in (0.4, 0.6))
    assert early.item() == pytest.approx(0) and late.item() == pytest.approx(
        1.8 * 0.05**2, rel=1e-4
    )
    capsules = torch.randn(1, 10, 32)
    capsules[0, 7] = capsules[0, 2]
    drawn = network.decode(capsules, torch.tensor([[2, 7, 3]]))[0]
    assert torch.allclose(drawn[0], drawn[1], atol=1e-6) and not torch.allclose(drawn[0], drawn[2])
    support = torch.rand(network.encoder.routed_capsules, 10)
    torch.testing.assert_close(network.encoder.on_grid(support).sum((0, 1)), support.sum(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "ms-capsnet/mnist model.filters=32 model.primary_types=4",
        "mlcn/mnist model.lanes=4",
        "pathcapsnet/mnist model.primary_types=2",
        "hitnet/mnist model.filters=32",
        "deepcaps/mnist model.filters=32 model.primary_types=8",
        "vb/mnist",
        "capsnet/mnist-self model.filters=32 model.norm=batch model.primary_types=16",
        "capsnet/mnist-inverted model.filters=32",
    ],
)
def test_it_learns_the_packaged_digits_in_200_steps(settings, tmp_path):
    short = ["data.name=mnist-sample", "train.max_steps=200", "train.batch_size=32"]
    assert results(train(tmp_path, *settings.split(), *short))["accuracy"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "capsnet/mnist model.routing=winner model.filters=16 model.primary_types=4",
        "mcnet/mnist model.pooling=half model.filters=8 model.primary_types=2",
        "mcnet/mnist model.pooling=window model.filters=8 model.primary_types=2",
        "dcnet/mnist model.block_layers=3 model.growth=4 model.primary_types=2",
        "dcnet-plus/mnist model.block_layers=3 model.growth=4 model.primary_types=2",
        "capsnet/cifar10-xi model.filters=16 model.primary_types=8",
    ],
)
def test_a_very_narrow_one_passes_80_percent_in_200_steps(settings, tmp_path):
    short = ["data.name=mnist-sample", "train.max_steps=200", "train.batch_size=32"]
    short += ["train.lr=3e-3", "loss.reconstruction_weight=0"]
    assert results(train(tmp_path, *settings.split(), *short))["accuracy"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("router", ["max-min", "adaptive"])
def test_large_couplings_do_not_saturate_the_full_capsnet(router, tmp_path):
    short = ["data.name=mnist-sample", "train.max_steps=60", "train.batch_size=32"]
    assert results(train(tmp_path, f"capsnet/mnist-{router}", *short))["accuracy"] > 0.7

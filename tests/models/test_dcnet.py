"""DCNet and DCNet++, against the layers of their paper written out in plain functions."""

import pytest
import torch
from torch.nn import functional as F

from capsctl.config import load_config
from capsctl.models import Network
from capsctl.nn import margin_loss
from capsctl.nn.decoders import JoinedDecoder
from capsctl.ops.routing_reference import dynamic_routing

from helpers import SMALL_MODELS, cli, relative_error, spec_of

TARGETS = torch.tensor([[0], [2], [1]])


def build(name, *settings, size=(32, 29)):
    config = load_config("demo", [*SMALL_MODELS[name], *settings])
    return Network(config, spec_of(size, "abc")).double()


def standardized(x):
    """Batch norm as it starts: with a gain of 1, and no offset."""
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
    return (x - mean) / (variance + 1.1e-5).sqrt()


def plain_level(level, x):
    """Give a level's last feature map, and its squashed capsules."""
    block, last = level
    for _, _, conv in block.layers:
        x = torch.cat([x, F.conv2d(standardized(x).relu(), conv.weight, padding=1)], 1)
    x = F.conv2d(standardized(x), last.weight, last.bias, stride=2)
    s = x.permute(0, 2, 3, 1).reshape(len(x), -1, 8)
    length = s.norm(dim=2, keepdim=True)
    return x, s * length / (1 + length**2)


def routed(head, children):
    return dynamic_routing(children, head.routing[0].weight, 3)[0]


def test_dcnet_is_a_dense_block_before_capsnets_capsules():
    encoder, images = build("dcnet").encoder, torch.rand(3, 1, 32, 29).double()
    expected = routed(encoder, plain_level(encoder.features, images)[1])
    assert relative_error(encoder(images).capsules, expected) < 1e-10


def test_dcnet_plus_joins_four_heads_that_each_have_a_margin_loss():
    network, images = build("dcnet-plus"), torch.rand(3, 1, 32, 29).double()
    encoder, features, children = network.encoder, images, []
    for level in encoder.levels:
        features, capsules = plain_level(level, features)
        features = features.relu()
        children.append(capsules)
    heads = [*map(routed, encoder.level_heads, children), routed(encoder, torch.cat(children, 1))]
    assert [head.shape[2] for head in heads] == [16, 12, 10, 16]

    output = network(images)
    assert relative_error(output.capsules, torch.cat(heads, 2)) < 1e-10
    assert relative_error(output.scores, torch.cat(heads, 2).norm(dim=2) / 2) < 1e-10
    expected = sum(margin_loss(h.norm(dim=2), TARGETS[:, 0], reduction="none") for h in heads)
    assert relative_error(network.task.class_loss(network, output, TARGETS, 0), expected) < 1e-10


def test_each_head_has_its_own_logits_with_a_router_that_gives_them():
    network = build("dcnet-plus", "model.routing=inverted")
    output = network(torch.rand(3, 1, 32, 29).double())
    logits = [head.logits for head in network.encoder.outputs_of_heads(output)]
    torch.testing.assert_close(output.scores, (sum(logits) / 4).softmax(1))
    expected = sum(F.cross_entropy(own, TARGETS[:, 0], reduction="none") for own in logits)
    torch.testing.assert_close(network.task.class_loss(network, output, TARGETS, 0), expected)


def test_a_coarse_capsules_support_is_mapped_where_it_looks():
    encoder = build("dcnet-plus", size=(32, 32)).encoder
    support = torch.zeros(encoder.routed_capsules, 3)
    support[-1, 2] = 1  # the last place of level 3 reads places 2 to 4, and those 4 to 12
    mapped = encoder.on_grid(support)
    assert mapped.shape == (14, 14, 3) and (mapped[4:13, 4:13, 2] > 0).all()
    assert float(mapped.sum()) == pytest.approx(1) == float(mapped[4:13, 4:13, 2].sum())


@pytest.mark.parametrize("grey", [False, True])
def test_the_decoders_last_layer_reads_both_earlier_ones(grey):
    decoder, masked = JoinedDecoder(6, (3, 2, 4), (5, 7, 9), grey), torch.randn(2, 6)
    w1, b1, w2, b2, w3, b3, w4, b4 = decoder.parameters()
    first = F.linear(masked, w1, b1).relu()
    joined = torch.cat([first, F.linear(first, w2, b2).relu()], 1)
    pixels = F.linear(F.linear(joined, w3, b3).relu(), w4, b4).sigmoid()
    expected = pixels.view(2, 1, 2, 4).repeat(1, 3, 1, 1) if grey else pixels.view(2, 3, 2, 4)
    torch.testing.assert_close(decoder(masked), expected)


def test_three_levels_need_a_side_of_21():
    assert build("dcnet-plus", size=(21, 21)).encoder.grids == [(9, 9), (3, 3), (1, 1)]
    assert "too small" in cli("summary", "dcnet-plus/mnist", "data.image_size=20", status=2).err

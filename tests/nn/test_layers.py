import pytest
import torch

from capsctl import nn, ops


def test_a_capsule_is_the_channels_at_one_position():
    layer = nn.PrimaryCapsules(4, types=3, dim=8, kernel_size=1, stride=1)
    features = torch.randn(1, 4, 5, 6)
    altered = features.clone()
    altered[0, :, 2, 3] += 1
    changed = (layer(features) != layer(altered)).any(-1).view(5, 6, 3)
    assert changed[2, 3].all() and changed.sum() == 3


def test_ten_lengths_of_a_half_give_0_88():
    lengths = torch.full((3, 10), 0.5)
    assert float(nn.margin_loss(lengths, torch.tensor([0, 4, 9]))) == pytest.approx(0.88)


def test_margin_loss_takes_multi_hot_targets():
    targets = torch.tensor([[1, 1] + [0] * 8])
    assert float(nn.margin_loss(torch.full((1, 10), 0.5), targets)) == pytest.approx(0.96)
    assert nn.margin_loss(targets * 0.8 + 0.1, targets) < 1e-12


def test_spread_loss_by_hand():
    loss = nn.spread_loss(torch.tensor([[0.6, 0.5, 0.1, 0.7]]), torch.tensor([0]), 0.4)
    assert float(loss) == pytest.approx(0.3**2 + 0.5**2)


def test_masking_keeps_one_capsule():
    masked = nn.mask_capsules(torch.ones(2, 3, 2), torch.tensor([2, 0]))
    assert masked.tolist() == [[0, 0, 0, 0, 1, 1], [1, 1, 0, 0, 0, 0]]


def test_pooling_keeps_the_longest_capsule_whole():
    grid = torch.tensor([[0.5, 0.0], [-0.4, -0.4], [0.0, 0.1]]).view(1, 1, 1, 3, 2)
    assert torch.equal(nn.pool_capsules(grid, "longest").flatten(), grid[0, 0, 0, 1])
    torch.testing.assert_close(
        nn.pool_capsules(grid, "mean").flatten(), torch.tensor([0.1, -0.3]) / 3
    )


@pytest.mark.parametrize("decoder", [nn.DenseDecoder, nn.DeconvDecoder])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 17, 42), (2, 1, 3)])
def test_decoders_draw_any_size(decoder, shape):
    assert decoder(20, shape)(torch.randn(2, 20)).shape == (2, *shape)


def test_shared_transforms_ignore_position_but_not_type():
    layer = nn.RoutedCapsules(12, 4, 3, 5, shared_types=2, learned_priors=True, weight_std=1)
    u = torch.randn(2, 12, 4)
    torch.testing.assert_close(layer(u), layer(u.roll(2, dims=1)))
    assert not torch.allclose(layer(u), layer(u.roll(1, dims=1)))


def test_a_capsule_convolution_routes_each_window():
    layer = nn.ConvCapsules(2, 4, 3, 5, kernel_size=3, stride=2, padding=1)
    grid = ops.squash(torch.randn(2, 7, 6, 2, 4))
    found = layer(grid)
    assert found.shape == (2, 4, 3, 3, 5)
    expected = ops.dynamic_routing(grid[:, 3:6, 1:4].flatten(1, 3), layer.routed.weight, 3)
    torch.testing.assert_close(found[:, 2, 1], expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: nn.RoutedCapsules(4, 2, 3, 2, routing="typo"),
        lambda: nn.ConvCapsules(4, 2, 3, 2, routing="typo"),
        lambda: setattr(nn.RoutedCapsules(4, 2, 3, 2), "routing", "typo"),
        lambda: nn.pool_capsules(torch.ones(1, 1, 1, 2, 2), "typo"),
        lambda: nn.margin_loss(torch.ones(1, 2), torch.tensor([0]), reduction="typo"),
        lambda: nn.set_kernels(nn.Conv2d(1, 1, 1), "typo"),
    ],
)
def test_a_misspelt_choice_is_an_error(call):
    with pytest.raises(ValueError, match="must be one of .* not 'typo'"):
        call()

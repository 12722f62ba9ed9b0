import torch

from capsctl.config import load_config
from capsctl.data.loading import describe_data
from capsctl.models import Network
from capsctl.nn.whitening import Whitening


def correlations(maps):
    """Give the sizes of the correlations between different channels."""
    matrix = maps.transpose(0, 1).flatten(1).corrcoef()
    return matrix[~torch.eye(len(matrix), dtype=torch.bool)].abs()


def test_alike_pixels_and_colours_become_nearly_unrelated_channels_of_one_size():
    noise = torch.randn(4, 64, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    smooth = torch.nn.functional.avg_pool2d(noise.flatten(0, 1), 3, 1).unflatten(0, (4, 64))
    images = torch.cat([6 * smooth[0] + 2 * own for own in smooth[1:]], dim=1)
    whitened = Whitening(3)(images)
    assert whitened.shape == (64, 12, 30, 30)
    assert correlations(images).min() > 0.8 and correlations(whitened).max() < 0.1
    assert torch.allclose(whitened.std((0, 2, 3)), torch.ones(12), atol=0.02)


def test_the_airbench_trunk_trains_everything_but_its_norms_scales():
    config = load_config("fast/mnist", ["model.trunk=airbench"])
    encoder = Network(config, describe_data(config.data)).encoder
    fixed = [weight for weight, scale in encoder.lr_scales().items() if scale == 0]
    assert [tuple(weight.shape) for weight in fixed] == [(w,) for w in config.model.widths]
    assert all((weight == 1).all() for weight in fixed)

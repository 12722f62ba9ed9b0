import pytest
import torch
from torch import nn

from capsctl.config import load_config
from capsctl.data.loading import describe_data
from capsctl.models import Network
from capsctl.training.muon import MOMENTUM, Muon, orthogonalized
from capsctl.training.optimizer import hidden_filters

from helpers import relative_error


@pytest.mark.parametrize("shape", [(8, 72), (40, 9), (1, 5)])
@pytest.mark.parametrize("size", [1e-8, 1, 1e6])
def test_an_update_keeps_the_singular_vectors_and_levels_the_values(shape, size):
    matrix = size * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalized(matrix) @ right.T
    assert torch.allclose(values, values.diag().diag(), atol=1e-4)
    assert values.diag().min() > 0.65 and values.diag().max() < 1.25


def test_in_bfloat16_the_update_is_nearly_the_same_and_the_weights_stay_in_float32():
    start, gradient = torch.randn(2, 8, 4, 3, 3, generator=torch.Generator().manual_seed(0))
    updates = []
    for dtype in (None, torch.bfloat16):
        weight = nn.Parameter(start.clone())
        weight.grad = gradient.clone()
        Muon([weight], 1e-4, 0, dtype).step()  # a step that a bfloat16 weight would round away
        updates.append(weight.detach() - start)
    assert 0 < relative_error(*updates) < 0.1


def test_a_zero_gradient_gives_a_zero_update():
    assert not orthogonalized(torch.zeros(3, 9)).any()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_it_follows_pytorchs_muon_on_the_same_matrix(layout):
    """That one works in bfloat16, hence the tolerance."""
    torch.manual_seed(0)
    start = torch.randn(8, 4, 3, 3)
    ours = nn.Parameter(start.clone(memory_format=layout))
    theirs = nn.Parameter(start.flatten(1).clone())
    optimizers = [
        Muon([ours], lr=0.05, weight_decay=0.1),
        torch.optim.Muon([theirs], 0.05, 0.1, MOMENTUM, adjust_lr_fn="match_rms_adamw"),
    ]
    for gradient in torch.randn(4, *start.shape):
        ours.grad, theirs.grad = gradient.clone(memory_format=layout), gradient.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert relative_error((ours - start).flatten(1), theirs - start.flatten(1)) < 0.03


def test_under_loss_scaling_an_overflow_is_skipped_and_other_steps_are_the_same():
    torch.manual_seed(0)
    start, gradients = torch.randn(4, 2, 3, 3), torch.randn(2, 4, 2, 3, 3)

    def train(steps, scaled):
        weight = nn.Parameter(start.clone())
        muon, scaler = Muon([weight], 0.1, 0.1), torch.amp.GradScaler("cpu", enabled=scaled)
        for gradient in steps:
            muon.zero_grad()
            scaler.scale((weight * gradient).sum()).backward()
            scaler.step(muon)
            scaler.update()
        return weight

    overflowing = [gradients[0], gradients[0] * torch.inf, gradients[1]]
    assert torch.allclose(train(overflowing, True), train(gradients, False), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ("fast/mnist", 4),
        ("capsnet/mnist", 1),
        ("efficient/mnist", 3),
        ("fast/mnist model.backbone=test_resnet", 0),
    ],
)
def test_it_takes_only_the_hidden_spatial_convolutions(settings, count):
    preset, *overrides = settings.split()
    config = load_config(preset, overrides)
    assert len(hidden_filters(Network(config, describe_data(config.data)))) == count

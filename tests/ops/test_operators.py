"""The tuned kernels as PyTorch operators: compiled, and differentiated twice."""

import pytest
import torch

from capsctl import nn
from capsctl.ops.backends import em_blocked, routing_blocked, winograd

from helpers import relative_error


def leaf(*shape):
    return torch.rand(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    ("operator", "inputs"),
    [
        (
            winograd.OPERATOR,
            lambda: (leaf(2, 9, 11, 12), leaf(3, 9, 5, 5), leaf(3), 2, 1, [], True),
        ),
        (winograd.OPERATOR, lambda: (leaf(600, 8, 3, 3), leaf(2, 8, 3, 3), None, 1, 0, [], True)),
        (
            routing_blocked.OPERATOR,
            lambda: (leaf(9, 4, 3), leaf(2, 5, 9, 4), leaf(2, 5, 3), leaf(2, 9), True),
        ),
        (
            routing_blocked.OPERATOR,
            lambda: (leaf(9, 4, 3), leaf(2, 5, 9, 4), leaf(2, 5, 3), None, False),
        ),
        (
            em_blocked.OPERATOR,
            lambda: (leaf(6, 4, 4, 5), leaf(6, 8, 4), leaf(6, 2, 5), None, 1e-4, True),
        ),
    ],
)
def test_opcheck(operator, inputs):
    assert set(torch.library.opcheck(operator, inputs()).values()) == {"SUCCESS"}


def networks():
    em = nn.PrimaryMatrixCapsules(8, 2), nn.ClassMatrixCapsules((9, 9), 2, 3)
    routed = {"learned_priors": True, "weight_std": 0.5}
    for layers in (
        [nn.PrimaryCapsules(8, 2, 4, 5, 2), nn.RoutedCapsules(18, 4, 3, 5, **routed)],
        [
            nn.PrimaryCapsules(8, 2, 4, 5, 2),
            nn.RoutedCapsules(18, 4, 3, 5, routing="attention", **routed),
        ],
        em,
    ):
        yield torch.nn.Sequential(*layers).double()


def gradients(network, kernels, x, penalty=False, call=None):
    nn.set_kernels(network, kernels)
    output = (call or network)(x)
    loss = (output[0] if isinstance(output, tuple) else output).sin().sum()
    if penalty:
        loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [x, *network.parameters()])])


@pytest.mark.parametrize("network", list(networks()), ids=["dynamic", "attention", "em"])
def test_a_gradient_penalty_is_right(network):
    x = leaf(2, 8, 9, 9)
    tuned, reference = (gradients(network, k, x, penalty=True) for k in ("tuned", "reference"))
    assert (
        relative_error(tuned, reference)
        < 1e-8
        < 1e-3
        < relative_error(gradients(network, "tuned", x), reference)
    )


@pytest.mark.slow
@pytest.mark.parametrize("network", list(networks())[::2], ids=["dynamic", "em"])
def test_compiled_layers_give_the_same_gradients(network):
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    for images in (2, 3):  # the second size is compiled as a dynamic one
        x = leaf(images, 8, 9, 9)
        assert (
            relative_error(
                gradients(network, "tuned", x, call=compiled), gradients(network, "reference", x)
            )
            < 1e-8
        )

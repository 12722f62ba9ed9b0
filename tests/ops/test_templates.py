"""The warp and the likelihoods of a stacked capsule autoencoder, against loops in float64."""

import itertools
import math

import numpy as np
import pytest
import torch

from capsctl.nn.object_capsules import explain, log_density, posterior_sparsity, prior_sparsity
from capsctl.ops import templates, templates_reference
from capsctl.ops.poses import Pose
from capsctl.ops.templates_reference import Layers

from helpers import relative_error


def matrix(raw):
    """The authors' pose: a shear, of a scaling, of a turn."""
    sx, sy = 1 / (1 + np.exp(-raw[:2])) + 0.01
    cos, sin = math.cos(2 * math.pi * raw[2]), math.sin(2 * math.pi * raw[2])
    shear, x, y = np.tanh(5 * raw[3:])
    linear = np.array([[1, shear], [0, 1]]) @ np.diag([sx, sy]) @ [[cos, -sin], [sin, cos]]
    return np.array([[*linear[0], x], [*linear[1], y], [0, 0, 1]])


def value_at(template, pose, row, column, size):
    """As a sum of tents, one over each of the template's pixels."""
    x, y, _ = np.linalg.solve(
        pose, [(2 * column + 1) / size[1] - 1, (2 * row + 1) / size[0] - 1, 1]
    )
    height, width = template.shape
    down = np.maximum(0, 1 - abs((y + 1) * height / 2 - 0.5 - np.arange(height)))
    across = np.maximum(0, 1 - abs((x + 1) * width / 2 - 0.5 - np.arange(width)))
    return down @ template @ across


def normal(x, mean, deviation):
    return math.exp(-0.5 * ((x - mean) / deviation) ** 2) / (deviation * math.sqrt(2 * math.pi))


def scene(count, parts, side, size, spread=0.2, dtype=torch.float64):
    generator = torch.Generator().manual_seed(parts)

    def rand(*shape):
        return torch.rand(shape, generator=generator, dtype=dtype)

    raw = spread * (4 * rand(count, parts, 6) - 2)
    inverse = Pose.of(raw.unbind(-1)).inverse().stacked()
    means, logits = rand(count, parts, *side), 8 * rand(count, parts, *side) - 3
    return (
        raw,
        Layers(means, logits, inverse, rand(count, parts), rand(count, 2)),
        rand(count, *size),
    )


def test_poses_are_the_authors_matrices():
    raw = torch.randn(2, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 3
    first, second = (Pose.of(row.unbind()) for row in raw)
    a, b = (matrix(row.numpy()) for row in raw)
    for found, expected in (
        (first, a),
        (first.after(second), a @ b),
        (first.inverse(), np.linalg.inv(a)),
    ):
        np.testing.assert_allclose(found.stacked().view(2, 3), expected[:2], rtol=1e-12)


def test_a_small_pose_makes_a_small_template_in_its_place():
    pose = Pose(*torch.tensor([0.25, 0, 0.5, 0, 0.25, -0.5]).view(6, 1, 1))
    drawn = templates_reference.warp(torch.ones(1, 1, 1, 4, 4), pose.inverse().stacked(), (16, 16))
    assert drawn[0, 0, 0, 2:6, 10:14].sum() == drawn.sum() == 16


def test_the_image_likelihood_pixel_by_pixel():
    raw, layers, pictures = scene(2, 3, (4, 5), size := (7, 6))
    expected = np.zeros(2)
    for n, row, column in itertools.product(range(2), *map(range, size)):
        means, weights = [float(layers.background[n, 0])], [math.exp(layers.background[n, 1])]
        for m in range(3):
            at = matrix(raw[n, m].numpy()), row, column, size
            means.append(value_at(layers.means[n, m].numpy(), *at))
            alpha = value_at(layers.logits[n, m].numpy(), *at)
            weights.append(float(layers.presence[n, m]) * math.exp(alpha))
        densities = [normal(float(pictures[n, row, column]), mean, 0.7) for mean in means]
        expected[n] += math.log(np.average(densities, weights=weights))
    np.testing.assert_allclose(templates_reference.log_likelihood(layers, pictures, 0.7), expected)


@pytest.mark.parametrize(
    ("shapes", "spread", "deviation"),
    [
        ((5, 7, (11, 11), (28, 28)), 0.2, 1.0),
        ((3, 2, (2, 5), (9, 13)), 2.0, 0.15),
        ((1, 1, (3, 3), (1, 4)), 0.0, 0.5),
    ],
)
def test_the_compiled_likelihood_and_all_its_gradients(shapes, spread, deviation):
    _, layers, pictures = scene(*shapes, spread, torch.float32)
    upstream, found = torch.linspace(-1, 2, len(pictures)), []
    for kernels, dtype in (("tuned", torch.float32), ("reference", torch.float64)):
        leaves = Layers(*(x.to(dtype).requires_grad_() for x in layers))
        out = templates.log_likelihood(leaves, pictures.to(dtype), deviation, kernels=kernels)
        assert ("compiled" in out.grad_fn.name()) == (kernels == "tuned")
        found.append([out, *torch.autograd.grad(out, leaves, upstream.to(dtype))])
    assert max(map(relative_error, *found)) < 1e-5


def test_the_part_likelihood_and_the_sparsity_terms_one_by_one():
    generator = torch.Generator().manual_seed(0)
    votes, found, p, deviation = (
        torch.rand(shape, generator=generator, dtype=torch.float64)
        for shape in [(6, 2, 3, 4), (6, 2, 1, 4), (2, 3, 4), (2, 3, 4)]
    )
    total, posterior = explain(p.log() + log_density(votes, found, deviation))
    joint = np.zeros((2, 3, 4))
    for b, k, m in np.ndindex(joint.shape):
        pairs = zip(found[:, b, 0, m].tolist(), votes[:, b, k, m].tolist(), strict=True)
        joint[b, k, m] = p[b, k, m] * math.prod(
            normal(*xv, float(deviation[b, k, m])) for xv in pairs
        )
    np.testing.assert_allclose(total, np.log(1e-4 + joint.sum(1)))
    np.testing.assert_allclose(posterior, joint / (1e-4 + joint.sum(1, keepdims=True)))

    amounts = torch.tensor([[1.0, 0.0], [0.5, 0.5]])
    terms = prior_sparsity(amounts, 0.5, 2) | posterior_sparsity(amounts)
    assert {name: term.tolist() for name, term in terms.items()} == {
        "prior_within": [0.25, 0.25],
        "prior_between": [0.5, 0.5],
        "posterior_within": pytest.approx([0, math.log(2)]),
        "posterior_between": pytest.approx([0.75 * math.log(0.75) + 0.25 * math.log(0.25)] * 2),
    }

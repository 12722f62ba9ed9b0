"""The locally routed capsule layers, and the two networks that are built from them."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import capsctl
from capsctl import ops
from capsctl.config import load_config
from capsctl.config.registry import ROUTERS
from capsctl.data.masks.spec import MaskSpec
from capsctl.models import Network
from capsctl.nn import LocalCapsules, TransposedLocalCapsules
from capsctl.tasks import tiling

from helpers import spec_of
from mask_sets import SMALL_SEGMENTERS


def build(preset, *settings, classes="abc", side=48):
    masks = MaskSpec(codes=tuple(range(len(classes))))
    spec = spec_of((side, side), classes, task="masks", masks=masks)
    config = load_config(preset, ["data.path=x", *settings])
    return Network(config, spec).eval()


@pytest.mark.parametrize("iterations", [1, 3])
@pytest.mark.parametrize("share_kernel", [True, False])
@pytest.mark.parametrize(
    ("kind", "kernel", "stride", "size"),
    [
        (LocalCapsules, 5, 1, (6, 8)),
        (LocalCapsules, 5, 2, (3, 4)),
        (LocalCapsules, 1, 1, (6, 8)),
        (TransposedLocalCapsules, 4, 2, (12, 16)),
        (TransposedLocalCapsules, 3, 3, (18, 24)),
    ],
)
def test_a_layer_and_its_gradients_equal_its_reference(
    kind, kernel, stride, size, share_kernel, iterations
):
    layer = kind(3, 4, 2, 5, kernel, stride, iterations, share_kernel=share_kernel, gain=2).double()
    children = torch.randn(2, 3, 4, 6, 8, dtype=torch.double, requires_grad=True)
    found = []
    for function in (layer, layer.reference):
        parents = function(children)
        inputs = [children, *layer.parameters()]
        found.append([parents, *torch.autograd.grad(parents.sin().sum(), inputs)])
    assert found[0][0].shape == (2, 2, 5, *size)
    torch.testing.assert_close(*found)


def test_a_strided_layer_pads_as_tensorflow_does():
    layer, children = LocalCapsules(1, 2, 1, 3, 5, 2), torch.randn(1, 1, 2, 8, 8)
    votes = F.conv2d(F.pad(children[:, 0], (1, 2, 1, 2)), layer.weight, stride=2)
    torch.testing.assert_close(layer(children)[:, 0], ops.squash(votes + 0.1, dim=1))


def test_routing_changes_the_parents_unless_there_is_only_one():
    children = torch.randn(2, 3, 4, 5, 5)
    several, lone = LocalCapsules(3, 4, 2, 4, 3), LocalCapsules(3, 4, 1, 4, 3)
    assert (several(children) - several.uniform(children)).abs().max() > 0.05
    torch.testing.assert_close(lone.reference(children), lone.uniform(children))


def test_zero_capsules_have_finite_gradients():
    layer, children = LocalCapsules(2, 3, 2, 3), torch.zeros(1, 2, 3, 4, 4, requires_grad=True)
    layer.bias.detach().zero_()
    layer(children).sum().backward()
    assert children.grad.isfinite().all() and layer.weight.grad.isfinite().all()


@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
@pytest.mark.parametrize("routing", [*ROUTERS, "mine"])
def test_every_router_trains_every_weight(model, routing):
    @capsctl.register_router("mine")
    def mean_of_votes(votes):
        return ops.squash(votes.mean(1)), torch.ones_like(votes[..., 0])

    network = build(*SMALL_SEGMENTERS[model], f"model.routing={routing}", side=16).train()
    batch = network.task.example_batch(2, "cpu")
    batch.images.normal_()
    batch.targets.random_(3)
    network.task.losses(network, batch, torch.zeros(()))["loss"].sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_segcaps_has_the_papers_parameters_and_iterations():
    network = build("segcaps/nuclei", classes="ab")
    assert sum(weight.numel() for weight in network.parameters()) == 1_425_649
    assert sum(weight.numel() for weight in network.encoder.parameters()) == 1_416_112

    def iterations(network):
        return [layer.iterations for layer in network.modules() if isinstance(layer, LocalCapsules)]

    assert iterations(network) == [1] + [3] * 11
    r1 = build(*SMALL_SEGMENTERS["segcaps"], "model.routed_layers=resizing")
    assert iterations(r1) == [1, 1, 3, 1, 3, 1, 3, 1, 3, 1, 3, 1]


def test_the_plain_unet_is_about_as_large_and_the_crop_sets_the_depth():
    capsules, plain = build("segment"), build("segment", "model.head=softmax")
    sizes = [sum(weight.numel() for weight in net.parameters()) for net in (capsules, plain)]
    assert abs(sizes[0] / sizes[1] - 1) < 0.01
    assert not any(isinstance(layer, LocalCapsules) for layer in plain.modules())
    assert [build("segment", side=side).encoder.stride for side in (8, 48, 128)] == [2, 8, 16]


@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
def test_an_images_output_does_not_depend_on_its_batch(model):
    network, images = build(*SMALL_SEGMENTERS[model]), torch.randn(3, 1, 19, 26)
    alone = torch.cat([network(image[None]).capsules for image in images])
    torch.testing.assert_close(network(images).capsules, alone)


@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
def test_no_pixel_beyond_the_reach_changes_an_output(model):
    network = build(*SMALL_SEGMENTERS[model]).double()
    stride, reach = network.encoder.stride, network.encoder.reach
    middle, farthest = reach + 2 * stride, 0
    images = torch.randn(stride, 1, stride, 2 * middle, dtype=torch.double, requires_grad=True)
    capsules = network(images).capsules
    sum(capsules[at, ..., middle + at].sum() for at in range(stride)).backward()
    for at in range(stride):
        felt = images.grad[at].abs().sum((0, 1)).nonzero()
        farthest = max(farthest, int((felt - middle - at).abs().max()))
    assert reach / 2 < farthest <= reach


@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
@pytest.mark.parametrize("shape", [(21, 235), (235, 21)])
def test_a_tiled_prediction_equals_a_whole_one(model, shape):
    network = build(*SMALL_SEGMENTERS[model], "data.masks.tile=48", "tta.flip=true")
    pixels = np.random.default_rng(0).integers(256, size=(1, 1, *shape), dtype=np.uint8)
    pixels[..., :100] //= 4  # so that a tile's own statistics would be wrong
    assert len(list(tiling.tiles(network, pixels))) == 5
    with torch.no_grad():
        whole = network.task.outputs(network, torch.from_numpy(pixels) / 255)["probabilities"]
    tiled = tiling.stitched(network, pixels, tiling.probabilities_of)
    torch.testing.assert_close(tiled, whole, rtol=0, atol=1e-5)


@pytest.mark.parametrize("model", SMALL_SEGMENTERS)
def test_an_ignored_pixel_gives_no_gradient(model):
    network = build(*SMALL_SEGMENTERS[model], side=16)
    classes = torch.randint(3, (2, 16, 16))
    classes[:, :5] = 255
    output = network(torch.randn(2, 1, 16, 16))
    loss = network.encoder.pixel_loss(output, network.task.one_hot(classes), torch.ones(3)).sum()
    read = [output.capsules] if output.logits is None else [output.scores, output.logits]
    for gradient in torch.autograd.grad(loss, read):
        assert not gradient[..., :5, :].any() and gradient[..., 5:, :].any()

import pytest
import torch
from torch.nn import functional as F

from capsctl.config import load_config
from capsctl.config.registry import MODELS
from capsctl.data.batches import Batch
from capsctl.data.loading import describe_data
from capsctl.models import Network
from capsctl.nn import capsule_grid, set_kernels
from capsctl.training.step import Objective

from helpers import SMALL_AUTOENCODERS, SMALL_MODELS, cli, digits, relative_error
from mask_sets import SMALL_SEGMENTERS

VARIANTS = [
    *SMALL_MODELS.values(),
    [*SMALL_MODELS["capsnet"], "model.hidden_capsules=[12]"],
    [*SMALL_MODELS["capsnet"], "model.routing=uniform", "model.share_transforms=true"],
    [*SMALL_MODELS["fast"], "model.head=softmax"],
    [*SMALL_MODELS["fast"], "model.head=dense"],
    [*SMALL_MODELS["fast"], "model.downsample=pool", "model.decoder_norm=true"],
]


def build(*overrides):
    config = load_config("capsnet/mnist", ["data.name=mnist-sample", *overrides])
    return Network(config, describe_data(config.data))


def real_batch(count):
    images, labels = map(torch.from_numpy, digits("train", count))
    images = images[:, None] / 255
    return Batch(images, labels.long()[:, None], images[:, None])


def test_the_registry_and_these_tests_know_the_same_models():
    assert set(MODELS) == {
        *SMALL_MODELS,
        *SMALL_AUTOENCODERS,
        *SMALL_SEGMENTERS,
        "linear-masks",
        "signals",
    }


@pytest.mark.slow
@pytest.mark.parametrize("overrides", VARIANTS, ids=" ".join)
def test_every_model_overfits_a_small_real_batch(overrides):
    network, batch = build(*overrides), real_batch(10)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for step in range(200):
        loss, _, _, accuracy, *_ = Objective(network)(batch, torch.tensor(0.5)) / 10
        if accuracy == 1 and step > 0:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert accuracy == 1
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.parametrize("overrides", VARIANTS, ids=" ".join)
def test_an_image_gets_the_same_output_alone_in_any_batch_and_by_any_kernel(overrides):
    network, images = build(*overrides).eval(), real_batch(9).images
    set_kernels(network, "reference")
    alone = torch.cat([network(image[None]).scores for image in images])
    for kernels in ("reference", "tuned"):
        set_kernels(network, kernels)
        assert relative_error(network(images).scores, alone) < 1e-4


@pytest.mark.parametrize("size", ["[5,6]", "[29,31]", "[97,64]"])
@pytest.mark.parametrize("strides", ["[2,2]", "[3,4]"])
def test_a_pooled_model_has_the_strided_grid_and_trains_on_a_single_image(size, strides):
    settings = [*SMALL_MODELS["fast"], f"model.strides={strides}", f"data.image_size={size}"]
    pooled = build(*settings, "model.downsample=pool", "model.decoder_norm=true")
    assert pooled.encoder.grid == build(*settings).encoder.grid
    image = torch.rand(1, 1, *pooled.spec.size)
    batch = Batch(image, torch.tensor([[3]]), image[:, None])
    assert Objective(pooled)(batch, torch.zeros(())).isfinite().all()


def test_the_reconstruction_term_is_the_weighted_sum_of_squared_errors():
    network = build(*SMALL_MODELS["capsnet"])
    torch.nn.init.constant_(network.decoder[-3].bias, -100)  # draws black
    white = torch.ones(2, 1, 28, 28)
    batch = Batch(white, torch.tensor([[3], [5]]), white[:, None])
    loss, class_loss, *_ = (Objective(network)(batch, torch.tensor(0.0)) / 2).tolist()
    assert loss - class_loss == pytest.approx(0.392, abs=1e-5)


def test_training_decodes_each_true_class_alone():
    network, capsules = build(*SMALL_MODELS["capsnet"]), torch.randn(1, 10, 16)
    others = torch.randn(1, 10, 16)
    others[0, 3] = capsules[0, 3]
    drawn, redrawn = (network.decode(c, torch.tensor([[3, 7]]))[0] for c in (capsules, others))
    assert torch.equal(drawn[0], redrawn[0]) and not torch.equal(drawn[1], redrawn[1])


@pytest.mark.parametrize("model", ["capsnet", "mcnet"])
@pytest.mark.parametrize("decoder", ["dense", "deconv"])
def test_either_decoder_fits_either_model_at_an_odd_size(model, decoder):
    network = build(
        f"model.name={model}",
        "model.filters=8",
        f"model.decoder={decoder}",
        "data.image_size=[19,34]",
    )
    assert network.reconstruct(torch.rand(2, 1, 19, 34))[1].shape == (2, 1, 1, 19, 34)


def summary(*arguments):
    return cli("summary", *arguments, "--json").json


@pytest.mark.parametrize(
    ("arguments", "total"),
    [
        ("capsnet/mnist", 8_215_568),
        ("capsnet/mnist model.routing_bias=true", 8_215_728),
        ("capsnet/mnist loss.reconstruction_weight=0", 6_804_224),
        ("cnn/mnist", 35_445_522),
        ("cnn/multimnist", 24_563_978),
        ("mcnet/cifar10", pytest.approx(6.25e6, rel=0.02)),
        ("mcnet/cifar10 model.pooling=none", pytest.approx(22.1e6, rel=0.02)),
        ("mcnet/cifar10-baseline", pytest.approx(13.2e6, rel=0.005)),
        ("dcnet/mnist", 11_886_370),  # published: 11.8M
        ("dcnet-plus/cifar10", 13_153_846),  # the layers of the authors' code; they say 13.4M
        ("em/smallnorb", pytest.approx(68e3, rel=0.03)),
        ("em/smallnorb-large", pytest.approx(310e3, rel=0.03)),
        ("cnn/smallnorb", pytest.approx(4.2e6, rel=0.02)),
        ("vb/smallnorb", 68_714 - 2 * (16 + 16 + 5)),  # the authors' code, less its idle offsets
        ("efficient/mnist loss.reconstruction_weight=0", pytest.approx(161e3, rel=0.03)),
    ],
)
def test_parameter_counts_are_the_papers(arguments, total):
    found = summary(*arguments.split())
    assert found["parameters"]["total"] == total
    assert sum(layer["parameters"] for layer in found["layers"]) == found["parameters"]["total"]


@pytest.mark.parametrize(
    ("preset", "primary", "routed"),
    [
        ("capsnet/mnist", 1152, 1152),
        ("mcnet/cifar10", 12_800, 400),
        ("mcnet/mnist", 4608, 144),
        ("dcnet/mnist", 3200, 3200),
    ],
)
def test_capsule_counts_are_the_papers(preset, primary, routed):
    found = summary(preset)
    assert (found["primary_capsules"], found["routed_capsules"]) == (primary, routed)
    assert found["parameters"]["routing"] == routed * 10 * 8 * 16


def test_the_authors_variant_scales_and_starts_as_their_code():
    config = load_config("capsnet/mnist-authors", ["model.filters=16"])
    encoder = Network(config, describe_data(config.data)).encoder
    conv, (routed,) = encoder.primary.conv, encoder.routing
    for weight, std in ((encoder.conv1.weight, 0.05), (conv.weight, 0.1), (routed.weight, 0.1)):
        assert weight.abs().max() <= 2 * std  # which leaves 0.88 of the spread
        assert weight.detach().std() == pytest.approx(0.88 * std, rel=0.05)
    assert all((layer.bias == 0.1).all() for layer in (encoder.conv1, conv, routed))
    images = real_batch(2).images
    features = F.conv2d(encoder.conv1(images).relu(), conv.weight, stride=2) / 32 + 0.1
    expected = routed(capsule_grid(features, 8).flatten(1, 3))
    assert relative_error(encoder(images).capsules, expected) < 1e-4

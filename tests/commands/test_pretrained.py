"""The models in the package, and drawings as people make them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy import ndimage

import capsctl
from capsctl.run.pretrained import NAMES, file_of

from helpers import cli, digits, refused


@pytest.mark.slow
@pytest.mark.parametrize(("name", "accuracy"), [(NAMES[0], 0.99), (NAMES[1], 0.85)])
def test_every_picture_works_without_any_download(name, accuracy):
    assert file_of(name).stat().st_size < 3e6
    done = cli("eval", name, "--limit", 500, "--json")
    assert done.json["accuracy"] >= accuracy and done.json["explained_variance"] > 0.3
    assert "Warning" not in done.err
    cli("reconstruct", name, "--count", 2)
    cli("perturb-dims", name, "--class", 5, "--axes", "principal", "--step", 2.5)
    cli("inspect", name, "--limit", 10)
    assert {"reconstructions.png", "perturbations-principal.png", "votes.png"} < {
        path.name for path in Path().iterdir()
    }


def test_they_cannot_be_changed_and_a_users_own_folder_comes_first():
    assert "cannot be resumed" in refused("train", "--resume", "pretrained/mnist")
    assert "part of capsctl" in refused("refit-decoder", "pretrained/mnist")
    assert "pretrained/mnist" in refused("eval", "pretrained/minst")
    Path("pretrained/mnist").mkdir(parents=True)
    assert "no checkpoint" in refused("eval", "pretrained/mnist")


def pen_strokes(digit, side):
    """A real digit, enlarged and worn down to a pen's line."""
    large = np.asarray(Image.fromarray(digit).resize((side, side), Image.BICUBIC)) > 100
    depth = ndimage.distance_transform_edt(large)
    ridge = depth > ndimage.maximum_filter(depth, side // 40) - 1.5
    return Image.fromarray((ndimage.binary_dilation(ridge & large) * 255).astype(np.uint8))


def on_paper(digit, paper, ink, size=(400, 300), at=(230, 20)):
    page = Image.new("RGBA", size, paper)
    page.paste(ink, at, pen_strokes(digit, 160))
    return page


def photographed(digit):
    """Ruled paper on a dark desk, with a speck, uneven light and noise."""
    page = np.asarray(on_paper(digit, "#d8d0c0", "#303060", at=(170, 90)).convert("RGB")) * 1.0
    page[::30] *= 0.88
    page[250:253, 60:63] = 40
    page[:, :25] = 50
    page *= np.linspace(1, 0.55, 400)[:, None]
    noise = np.random.default_rng(0).normal(0, 4, page.shape)
    return Image.fromarray((page + noise).clip(0, 255).astype(np.uint8))


def tightly_cropped(digit):
    image = Image.fromarray(digit)
    return ImageOps.invert(image.crop(image.getbbox()))


DRAWINGS = {
    "off centre": lambda digit: on_paper(digit, "white", "black"),
    "pencil": lambda digit: on_paper(digit, "#c8c8c8", "#909090"),
    "chalk": lambda digit: on_paper(digit, "#204030", "white"),
    "dark on transparent": lambda digit: on_paper(digit, (0, 0, 0, 0), "black"),
    "light on transparent": lambda digit: on_paper(digit, (0, 0, 0, 0), "white"),
    "photographed": photographed,
    "tightly cropped": tightly_cropped,
    "already like MNIST": Image.fromarray,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", DRAWINGS)
def test_drawings_are_read_on_any_paper(kind):
    images, labels = digits("test", 10)
    for number, digit in enumerate(images):
        DRAWINGS[kind](digit).save(f"{number}.png")
    done = cli("predict", "pretrained/mnist", ".", "--drawing", "--json")
    assert (labels == [int(row["label"]) for row in done.json]).sum() >= 9 and not done.err


def test_a_prepared_drawing_looks_like_the_digit_that_it_was_made_from():
    images, _ = digits("test", 4)
    drawings = [DRAWINGS["photographed"](digit) for digit in images]
    prepared = capsctl.load("pretrained/mnist").prepare(drawings, drawing=True).flatten(1)
    assert torch.cosine_similarity(prepared, torch.tensor(images).flatten(1).float()).min() > 0.75


def test_a_drawing_is_scaled_and_centred_as_mnist_was():
    digit = digits("test", 4)[0][3]
    for name, side in zip(NAMES, (28, 32), strict=True):
        pixels = capsctl.load(name).prepare(DRAWINGS["off centre"](digit), drawing=True)[0, 0]
        assert ndimage.center_of_mass(pixels.numpy()) == pytest.approx((side / 2,) * 2, abs=0.51)
        assert max(int(pixels.any(axis).sum()) for axis in (0, 1)) == 20


def test_the_picture_commands_take_drawings_and_refuse_a_blank_one():
    DRAWINGS["off centre"](digits("test", 1)[0][0]).save("a.png")
    Image.new("L", (90, 60), 200).save("blank.png")
    run = "pretrained/mnist"
    assert "--drawing" in cli("predict", run, "a.png").err
    assert not cli("reconstruct", run, "a.png", "--drawing").err
    assert "inverted" not in cli("perturb-dims", run, "--image", "a.png", "--drawing").err
    assert "blank.png shows no ink" in refused("reconstruct", run, "blank.png", "--drawing")
    assert "together" in refused("predict", run, "a.png", "--drawing", "--invert")
    assert "--image" in refused("perturb-dims", run, "--drawing")


def test_the_boldest_digits_are_not_called_unfamiliar(full_data, warnings):
    from capsctl.data.sources.mnist import read_idx

    root = full_data("CAPSCTL_DATA", "MNIST/raw/train-images*")
    images = read_idx(next(root.glob("MNIST/raw/train-images*")))
    order = images.sum((1, 2)).argsort()
    model = capsctl.load("pretrained/mnist")
    model.prepare(images[[*order[:5], *order[-5:]]])
    assert not warnings.text
    model.prepare(torch.full((1, 1, 28, 28), 0.55))
    assert "far from the training data" in warnings.text

"""Where a model looked: the maps of `explain`, and the place of `inspect`'s votes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import capsctl
from capsctl.analysis.geometry import grid_axes
from capsctl.config import load_config
from capsctl.data.loading import describe_data
from capsctl.figures.diagnostics import votes_picture
from capsctl.models import Encoder, Network, plain_output

from helpers import SMALL_MODELS, cli, digits, refused, results, train, write_images

SIDE, DIGIT = 40, 14
NET = "custom model.widths=[16,24,32,32] model.strides=[2,1,2,1] model.largest_grid=100"
NET += " train.batch_size=32 train.lr=0.02 train.refit_steps=0 loss.reconstruction_weight=0"
# The objects are in new places anyway, and every image has other clutter.
NET += " data.augment.translate=0 data.augment.rotate=0 data.augment.scale=0 data.val_fraction=0"


def cluttered(count, split):
    """A 0, 4 or 8 somewhere among three scraps of other digits, its label, and its centre."""
    (images, labels), random = digits(split), np.random.default_rng(0)
    small = np.stack([Image.fromarray(x).resize((DIGIT, DIGIT), Image.BOX) for x in images])
    canvases, classes = np.zeros((count, SIDE, SIDE), np.uint8), np.arange(count) % 3
    corners = random.integers(SIDE - DIGIT + 1, size=(count, 2))
    others, objects = small[labels % 4 > 0], [small[labels == digit] for digit in (0, 4, 8)]
    for canvas, label, (top, left) in zip(canvases, classes, corners, strict=True):
        for _ in range(3):
            y, x = random.integers(SIDE - 7, size=2)
            canvas[y : y + 7, x : x + 7] = random.choice(others)[2:9, 3:10]
        canvas[top : top + DIGIT, left : left + DIGIT] = random.choice(objects[label])
    return canvases, classes, corners + (DIGIT - 1) / 2


def misses(run):
    """[N,2]: from each object's centre to its map's peak."""
    images, _, centres = cluttered(30, "test")
    np.savez("new.npz", images=images)
    cli("explain", run, "new.npz", "--maps", "maps.npz")
    maps = np.load("maps.npz")["maps"]
    return np.stack(np.divmod(maps.reshape(len(maps), -1).argmax(1), SIDE), 1) - centres


@pytest.mark.slow
@pytest.mark.parametrize("head", ["capsules", "softmax"])
def test_the_peaks_lie_on_the_object_and_only_after_training(head, monkeypatch):
    monkeypatch.setattr("capsctl.commands.explain.sheet", lambda *given: None)
    monkeypatch.setattr("capsctl.commands.explain.save_figure", lambda *given: None)
    np.savez("d.npz", **dict(zip(("images", "labels"), cluttered(6000, "train"), strict=False)))
    settings = [*NET.split(), "data.path=d.npz"]
    if head == "softmax":
        settings += ["model.head=softmax"]
    else:
        settings += ["model.share_transforms=true", "model.primary_types=4"]
    run = train(Path("run"), *settings, "train.max_steps=300")
    assert results(run)["accuracy"] > 0.9
    off = misses(run)
    assert (on := np.abs(off).max(1) <= DIGIT / 2).mean() >= 0.9
    assert np.abs(off[on].mean(0)).max() < 1.5
    untrained = train(
        Path("random"),
        *settings,
        "train.max_steps=1",
        "train.lr=1e-12",
        "data.train_limit=300",
        "data.test_limit=30",
    )
    assert (np.abs(misses(untrained)).max(1) <= DIGIT / 2).mean() <= 0.7


def test_each_image_gets_a_picture_and_a_map_for_the_class_asked(trained):
    folder = write_images(Path("new"), *digits("test", 2))
    cli("explain", trained, folder, "--class", 7, "--out", "seen", "--maps", "m.npz")
    assert sorted(p.name for p in Path("seen").iterdir()) == [
        "1-0000.png",
        "2-0001.png",
        "sheet.png",
    ]
    saved = np.load("m.npz")
    assert saved["maps"].shape == (2, 28, 28) and saved["classes"].tolist() == ["7", "7"]
    assert saved["paths"].tolist() == ["new/0/0000.png", "new/1/0001.png"]
    assert "among the inputs" in refused("explain", trained, folder, "--out", "new/seen")
    assert "among the inputs" in refused("explain", trained, "seen/sheet.png", "--out", "seen")
    (folder / "1/0001.png").write_text("cut short")
    assert "1 of the files" in refused("explain", trained, folder, "--out", "b", "--maps", "m.npz")
    assert len(np.load("m.npz")["maps"]) == 1
    assert "no class 'cat'" in refused("explain", trained, folder, "--class", "cat")


def test_a_blank_map_comes_with_its_reason():
    @capsctl.register_model("brightest")
    class Brightest(Encoder):
        """Finds class 1 wherever any pixel is bright."""

        def __init__(self, config, spec):
            super().__init__()
            self.spec, self.gain = spec, torch.nn.Parameter(torch.tensor([-20.0, 20.0]))

        def forward(self, images):
            brightest = images.amax((1, 2, 3))[:, None].clamp(0.4, 0.6)
            return plain_output(self.gain * (brightest - 0.5), self.spec)

    np.savez("d.npz", images=digits("train", 20)[0], labels=np.arange(20) % 2)
    run = train(Path("run"), "demo", "model.name=brightest", "data.path=d.npz", "train.max_steps=1")
    images = {name: np.zeros((28, 28), np.uint8) for name in ("none.png", "dot.png", "large.png")}
    images["dot.png"][13:15, 13:15] = images["large.png"][:, :18] = 255
    for name, image in images.items():
        Image.fromarray(image).save(name)
    said = cli("explain", run, *images, "--out", "seen").err
    assert "blank for large.png. Covering the whole input changes the answer" in said
    assert "blank for none.png. Even covering the whole input" in said and "dot.png" not in said


def backbone(name):
    return ["model.name=fast", f"model.backbone={name}", "model.backbone_side=128"]


@pytest.mark.parametrize(
    ("settings", "first", "stride"),
    [
        (SMALL_MODELS["capsnet"], 8, 2),
        ([*SMALL_MODELS["capsnet"], "model.padding=same"], 0, 2),
        (SMALL_MODELS["mcnet"], 8, 2),
        (SMALL_MODELS["em"], 6, 4),
        (SMALL_MODELS["ms-capsnet"], 8, 2),
        (SMALL_MODELS["pathcapsnet"], 1.5, 4),
        (SMALL_MODELS["deepcaps"], 0, 8),
        (SMALL_MODELS["vb"], 8, 4),
        (["model.name=fast"], 0, 16),
        (["model.name=fast", "model.downsample=pool"], 7, 16),
        (backbone("test_resnet"), -0.25, 16),
        (backbone("test_convnext"), 7.5, 16),
        (backbone("tf_mobilenetv3_small_minimal_100"), 15.25, 16),
    ],
)
def test_the_centres_of_the_grid_by_hand(settings, first, stride):
    config = load_config("capsnet/mnist", ["data.image_size=64", *settings])
    network = Network(config, describe_data(config.data)).eval()
    rows, columns = grid_axes(network, torch.zeros(1, 1, 64, 64))
    assert rows == columns == (network.encoder.grid[0], first, stride)


def test_the_vote_map_is_drawn_at_those_centres():
    votes = [{"class": "a", "score": 1, "support": np.eye(2, 3)}]
    heat = votes_picture(torch.zeros(1, 16, 24), votes, [0, 8], [0, 8, 16]).axes[1].images[1]
    assert list(heat.get_extent()) == [-4, 20, 12, -4]

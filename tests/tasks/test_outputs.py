"""A task's outputs have names, cost one pass of the encoder, and need little memory."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

import capsctl
from capsctl.data.split import Batch
from capsctl.models import Encoder, Output
from capsctl.models.scae import SCAE
from capsctl.run.trained import open_run
from capsctl.tasks import Scored, task_for
from capsctl.training import refit

from helpers import SMALL_SCAE, TINY_CUSTOM, checkpoint, cli, digits, spec_of, train

DIGITS = ["data.name=mnist-sample", "data.train_limit=20", "data.test_limit=10"]
SHORT = ["train.max_steps=1", "train.batch_size=10", "data.val_fraction=0"]
AUTOENCODER = ["scae/mnist-fast", *SMALL_SCAE, "model.invariance_weight=0", "data.clusters=3"]


class LargestTensor(TorchDispatchMode):
    """Notes the number of values in the largest tensor that any operation makes."""

    values = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        if torch.is_tensor(result):
            self.values = max(self.values, result.numel())
        return result


@pytest.fixture(scope="module")
def autoencoder(tmp_path_factory):
    return train(tmp_path_factory.mktemp("autoencoder"), *AUTOENCODER, *DIGITS, *SHORT)


def test_a_plugins_capsules_are_exported_under_their_own_name():
    @capsctl.register_model("vectors")
    class Vectors(Encoder):
        def __init__(self, config, spec):
            super().__init__()
            self.layer = torch.nn.Linear(28 * 28, 3 * len(spec.classes))

        def forward(self, images):
            capsules = capsctl.ops.squash(self.layer(images.flatten(1)).unflatten(1, (-1, 3)))
            return Output(capsctl.ops.length(capsules), capsules)

    run = train(Path("run"), "demo", "model.name=vectors", *DIGITS, *SHORT)
    cli("export", run, "--out", "m.onnx")
    images, model = torch.rand(2, 1, 28, 28), capsctl.load(run)
    engine = onnxruntime.InferenceSession("m.onnx")
    for name in ("scores", "capsules", "probabilities"):
        (found,) = engine.run([name], {"images": images.numpy()})
        np.testing.assert_allclose(found, getattr(model, name)(images), atol=1e-5)


def test_an_autoencoder_sees_each_image_once(autoencoder, monkeypatch):
    parse, seen = SCAE.parse, []
    monkeypatch.setattr(
        SCAE, "parse", lambda m, images: seen.append(len(images)) or parse(m, images)
    )
    cli("eval", autoencoder)
    Image.fromarray(digits("test", 1)[0][0]).save("a.png")
    assert "cluster" in cli("predict", autoencoder, "a.png", "--json").json[0]
    network = capsctl.load(autoencoder).network
    outputs = network.task.outputs(network, torch.rand(3, 1, 28, 28))  # which ONNX traces
    assert list(outputs) == ["scores", "capsules", "probabilities", "presences"]
    assert seen == [10, 1, 3]


def test_an_autoencoder_can_start_from_another(autoencoder):
    start = f"model.init_from={autoencoder}"
    run = train(Path("run"), "scae/mnist-fast", start, *DIGITS, *SHORT, "train.lr=1e-12")
    old, new = (checkpoint(folder) for folder in (autoencoder, run))
    assert new["data"]["clusters"] == 3
    torch.testing.assert_close(
        new["weights"]["encoder.templates.ink"], old["weights"]["encoder.templates.ink"]
    )


def test_an_autoencoders_perturbations_are_drawn_one_at_a_time(autoencoder, monkeypatch):
    draw, drawn = SCAE.draw_votes, []

    def counted(model, *arguments):
        pictures = draw(model, *arguments)
        drawn.append(len(pictures))
        return pictures

    monkeypatch.setattr(SCAE, "draw_votes", counted)
    cli("perturb-dims", autoencoder, "--range", 1, "--out", "p.gif")
    assert drawn == [1] * (6 + 4) * 5  # six moves and four features, at five offsets


def test_refitting_a_decoder_keeps_no_capsule_of_another_class():
    classes, images = 50, 1000
    pixels = np.random.default_rng(0).integers(0, 256, (images, 4, 4), np.uint8)
    np.savez("d.npz", images=pixels, labels=np.arange(images) % classes)
    run = open_run(train(Path("run"), *TINY_CUSTOM, "data.path=d.npz", *SHORT))
    split = run.split("train")
    with LargestTensor() as largest:
        refit._examples(run.network, split, len(split), (4, 4))
    assert largest.values < len(split) * classes * run.network.encoder.class_dim / 2


def test_an_evaluator_gives_the_same_figures_for_any_batches(trained):
    network = capsctl.load(trained).network
    images, labels = map(torch.from_numpy, digits("test", 40))
    whole = Batch(images[:, None] / 255, labels.long()[:, None], images[:, None, None] / 255)
    reports = []
    for size in (40, 3):
        evaluator = network.task.evaluator(network)
        for batch in zip(*(column.split(size) for column in whole), strict=True):
            evaluator.update(Batch(*batch))
        assert torch.equal(evaluator.scored.targets, whole.targets)
        reports.append(evaluator.compute([None] * 40))
    assert reports[0]["confusion"] == reports[1]["confusion"]
    assert reports[0]["explained_variance"] == pytest.approx(reports[1]["explained_variance"], 1e-3)


def test_an_unknown_label_counts_in_no_figure_and_no_loss(trained):
    task = task_for(spec_of((1, 1), "ab", multi_label=True))
    targets = torch.tensor([[1, -1], [0, 1], [-1, 0], [1, 1]])
    scores = torch.tensor([[0.9, 0.9], [0.1, 0.8], [0.95, 0.1], [0.7, 0.6]], requires_grad=True)
    report = task.report(Scored(scores.detach(), targets), [None] * 4)
    assert report["accuracy"] == report["micro_f1"] == report["auc"] == 1
    assert [(row["precision"], row["specificity"]) for row in report["per_class"]] == [(1, 1)] * 2
    network = capsctl.load(trained).network
    for output in (Output(scores), Output(scores.sigmoid(), logits=scores)):
        (slopes,) = torch.autograd.grad(task.class_loss(network, output, targets, 1).sum(), scores)
        assert not slopes[targets < 0].any() and slopes[3].all()

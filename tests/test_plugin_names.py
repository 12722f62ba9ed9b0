"""A plug-in keeps working when a later release builds in something of the same name."""

from pathlib import Path

import pytest

from capsctl.config import load_config, plugins
from capsctl.config.registry import _RESERVED, DATASETS, MODELS, ROUTERS

from helpers import TINY, checkpoint, cli, refused, results, train

ROUTER = """
import torch, capsctl

@capsctl.register_router("winner")
class Mine(capsctl.nn.Router):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, votes):
        return capsctl.ops.squash(self.gain * votes.mean(1)), torch.ones_like(votes[..., 0])
"""
MODEL = """
import torch, capsctl
from capsctl.models import Encoder, Output

@capsctl.register_model("{name}")
class Mine(Encoder):
    def __init__(self, config, spec, squash: bool = True):
        super().__init__()
        self.mine = torch.nn.Linear(784, len(spec.classes))

    def forward(self, images):
        return Output(self.mine(images.flatten(1)).sigmoid())
"""
DATA = """
import numpy as np, capsctl

@capsctl.register_dataset("{name}")
def mine():
    return np.random.default_rng(0).integers(256, size=(40, 28, 28), dtype="u1"), np.arange(40) % 2
"""
SHORT = ["train.max_steps=1", "--plugin", "mine.py"]


def later_names(registry):
    return [name for name in registry if name not in _RESERVED[registry.kind].split()]


@pytest.mark.parametrize("name", later_names(MODELS))
def test_a_plugins_model_wins(name):
    Path("mine.py").write_text(MODEL.format(name=name))
    said = cli("train", "demo", *TINY[4:], f"model.name={name}", *SHORT, "--run-dir", "run").err
    assert "hides capsctl's own" in " ".join(said.split())
    assert "encoder.mine.weight" in checkpoint(Path("run"))["weights"]


@pytest.mark.parametrize("name", later_names(DATASETS))
def test_a_plugins_data_wins(name):
    Path("mine.py").write_text(DATA.format(name=name))
    said = cli("train", *TINY, f"data.name={name}", *SHORT, "--run-dir", "run").err
    assert "hides capsctl's own" in " ".join(said.split())
    assert results(Path("run"))["classes"] == ["0", "1"]


def test_neither_router_stands_in_for_the_other_of_its_name():
    Path("mine.py").write_text(ROUTER)
    built_in = ROUTERS["winner"]
    ours = train(Path("ours"), *TINY, "model.routing=winner", "train.max_steps=1")
    theirs = train(Path("theirs"), *TINY, "model.routing=winner", *SHORT)
    assert "encoder.routing.0.router.gain" in checkpoint(theirs)["weights"]
    assert "mine.py hides" in " ".join(refused("eval", ours).split())
    assert "built-in router" in refused("train", *TINY, "model.routing=winner", "model.squash=tanh")

    ROUTERS["winner"] = built_in  # as in a new process without the plug-in
    plugins.named.clear()
    assert "a plug-in from mine.py" in " ".join(refused("eval", theirs).split())
    assert load_config("demo", ["model.routing=winner", "model.squash=tanh"]).model.squash == "tanh"

import hashlib
import shutil
from pathlib import Path

import pytest
import torch

import capsctl
from capsctl.config import load_config, plugins
from capsctl.config.registry import ROUTERS
from capsctl.errors import UserError

from helpers import SMALL_MODELS, TINY, checkpoint, cli, digits, refused, results, spawn, train

PLUGIN = """
import pathlib, torch, capsctl
pathlib.Path("imported").touch()

@capsctl.register_router("mine")
def mine(votes, iterations, temperature=1.0):
    logits = torch.zeros_like(votes[..., 0])
    for _ in range(iterations):
        couplings = (logits / temperature).softmax(2)
        parents = capsctl.ops.squash((couplings[..., None] * votes).sum(1))
        logits = logits + (votes * parents[:, None]).sum(3)
    assert float(parents.detach().max()) < 1  # looks at values, which meta tensors lack
    return parents, couplings

@capsctl.register_router("gated")
class Gated(capsctl.nn.Router):
    def __init__(self, shape, start: float = 0.0):
        super().__init__()
        self.gate = torch.nn.Parameter(torch.full((shape.parents, shape.dim), start))

    def forward(self, votes):
        couplings = (votes * self.gate).sum(3).softmax(2)
        return capsctl.ops.squash((couplings[..., None] * votes).sum(1)), couplings
"""
SHORT = [*TINY, "train.max_steps=4"]
MINE = ["--plugin", "mine.py"]


@pytest.fixture(autouse=True)
def _plugin_file(_fresh):
    Path("mine.py").write_text(PLUGIN)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["capsnet", "mcnet", "efficient", "fast"])
def test_a_function_serves_any_vector_model(model):
    shared = ["demo", *TINY[4:], *SMALL_MODELS[model], "train.max_steps=3"]
    ours = train(Path("ours"), *shared, "model.routing=mine", *MINE)
    built_in = train(
        Path("built-in"), *shared, "model.routing=dynamic", "model.learned_priors=false"
    )
    images = torch.from_numpy(digits("test", 4)[0])[:, None] / 255
    scores = [capsctl.load(run).scores(images) for run in (ours, built_in)]
    torch.testing.assert_close(*scores, atol=1e-3, rtol=0)


def test_options_are_keys_like_any_other():
    mine = [*SHORT, "model.routing=mine", *MINE]
    plain, hot = train(Path("a"), *mine), train(Path("b"), *mine, "model.router.temperature=0.1")
    assert checkpoint(plain)["config"]["model"]["router"] == {"temperature": 1}
    weights = [checkpoint(run)["weights"]["encoder.routing.0.weight"] for run in (plain, hot)]
    assert not torch.equal(*weights)
    assert "model.router.temperature" in cli("report", plain, hot).out
    assert load_config("b/config.yaml", ["model.routing=dynamic"]).model.router == {}
    for setting, message in [
        ("model.router.temprature=2", "Did you mean 'model.router.temperature'?"),
        (
            "model.router.temperature=hot",
            "model.router.temperature is 'hot', but should be a valid",
        ),
        ("model.routing_bias=true", "would change nothing"),
    ]:
        assert message in refused("train", *mine, setting)
    assert "has none" in refused("train", *SHORT, "model.router.temperature=2")
    assert "Cannot change" in refused("train", "--resume", hot, "model.router.temperature=3")


@pytest.mark.slow
def test_a_class_has_parameters_that_are_trained_and_saved():
    run = train(Path("run"), *SHORT, "model.routing=gated", "model.router.start=0.5", *MINE)
    gate = checkpoint(run)["weights"]["encoder.routing.0.router.gate"]
    assert gate.shape == (10, 16) and 0 < (gate - 0.5).abs().max() < 0.1
    assert cli("inspect", run, "--limit", 4, "--json").json["accuracy_by_iterations"] == []


def test_a_missing_plugin_is_named_and_never_imported():
    run = train(Path("run"), *SHORT, "model.routing=mine", *MINE)
    del ROUTERS["mine"]
    plugins.named.clear()
    Path("imported").unlink()
    for command in (["eval", run], ["train", "--resume", run]):
        assert "the router 'mine', a plug-in from mine.py" in refused(*command)
    assert not Path("imported").exists()


@pytest.mark.slow
def test_the_variable_reaches_every_process_of_a_sweep(monkeypatch):
    shutil.move("mine.py", Path("a b.py"))
    monkeypatch.setenv("CAPSCTL_PLUGINS", "a b.py")
    assert "mine" in cli("summary", *TINY, "model.routing=mine", "data.label=mine").out
    monkeypatch.delenv("CAPSCTL_PLUGINS")
    process = spawn("sweep", *SHORT, "model.routing=mine", "--plugin", "a b.py", "--run-dir", "s")
    assert "Finished" in process.communicate()[1] and process.returncode == 0


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import nothing_such", "bad.py failed to import: ModuleNotFoundError"),
        ("def (", "bad.py failed to import: SyntaxError"),
        ("router('dynamic')(lambda votes: 0)", "is a built-in router"),
        ("router('bad')(lambda v, n, heat: 0)", "'heat' of <lambda> needs a default"),
        ("router('bad')(lambda v, n: v.sum(1))", "'bad' returned the wrong shape: [16, 10, 16]."),
        ("router('bad')(lambda v, n: (v.sum(2), v.sum(3)))", "should return parents [16, 10, 16]"),
        ("router('bad')(lambda v, n: v.nothing)", "The router 'bad' failed: AttributeError"),
        ("raise SystemExit(0)", "bad.py called sys.exit(0)"),
        ("import sys; router('bad')(lambda v, n: sys.exit(0))", "'bad' failed: line 2 of"),
        ("", "no router 'bad'"),
    ],
)
def test_a_faulty_plugin_gets_a_message_that_says_so(code, message):
    Path("bad.py").write_text(f"from capsctl import register_router as router\n{code}")
    assert message in refused("train", *SHORT, "model.routing=bad", "--plugin", "bad.py")
    assert not list(Path().glob("runs/*"))


QUITTER = """
import sys, torch, capsctl

@capsctl.register_model("quitter")
class Quitter(capsctl.models.Encoder):
    def __init__(self, config, spec):
        super().__init__()
        self.spec, self.layer = spec, torch.nn.Linear(784, len(spec.classes))

    def forward(self, images):
        if len(images) == 7 and not images.is_meta:
            sys.exit(0)
        return capsctl.models.plain_output(self.layer(images.flatten(1)), self.spec)
"""


def test_a_plugin_that_exits_in_the_middle_of_the_work_is_named():
    Path("quitter.py").write_text(QUITTER)
    settings = [*TINY[4:], "model.name=quitter", "train.max_steps=2"]
    run = train(Path("run"), "demo", *settings, "--plugin", "quitter.py")
    message = "quitter.py called sys.exit(0)"
    assert message in refused("eval", run, "--limit", 7)
    assert message in refused("train", "demo", *settings, "train.batch_size=7")
    with pytest.raises(UserError, match="line 12 of .*quitter.py called"):
        capsctl.train("demo", overrides=[*settings, "train.batch_size=7"], run_dir="python")


def test_an_installed_plugin_that_exits_is_skipped_with_a_warning(monkeypatch, warnings):
    Path("site/leaver-1.dist-info").mkdir(parents=True)
    Path("site/leaver-1.dist-info/entry_points.txt").write_text("[capsctl.plugins]\nx = leaver")
    Path("site/leaver.py").write_text("import sys; sys.exit(0)")
    monkeypatch.syspath_prepend("site")
    plugins.load_plugins()
    assert "leaver.py called sys.exit(0)" in warnings.text


def test_a_plugins_digest_is_that_of_the_code_that_was_imported():
    def digest_after_importing(source):
        Path("mine.py").write_bytes(source.encode())
        plugins.named.clear()
        plugins.load_plugins(["mine.py"])
        Path("mine.py").write_text("# edited since")
        return plugins.digest_of(ROUTERS["mine"].plugin)

    original = digest_after_importing(PLUGIN)
    assert original == hashlib.sha256(PLUGIN.encode()).hexdigest()
    assert digest_after_importing(PLUGIN.replace("\n", "\r\n")) == original
    assert digest_after_importing(PLUGIN.replace("1.0", "20.0")) != original


def test_a_model_with_a_plain_head_and_one_with_a_wrong_output():
    @capsctl.register_model("linear")
    class Linear(capsctl.models.Encoder):
        def __init__(self, config, spec, extra: int = 0):
            super().__init__()
            self.spec, self.layer = spec, torch.nn.Linear(784, len(spec.classes) + extra)

        def forward(self, images):
            return capsctl.models.plain_output(self.layer(images.flatten(1)), self.spec)

    linear = ["demo", *TINY[4:], "model.name=linear", "train.lr=0.02", "train.max_steps=42"]
    linear += ["data.train_limit=null", "data.test_limit=100", "train.batch_size=64"]
    assert results(train(Path("run"), *linear))["accuracy"] > 0.5
    assert "'linear' returned the wrong shape" in refused("train", *linear, "model.extra=1")
    assert "only to capsnet" in refused("train", *linear, "model.filters=1")


def test_a_data_set_has_options_and_a_test_split_that_no_seed_changes():
    @capsctl.register_dataset("some-digits")
    def some_digits(root, count: int = 100):
        assert root.name == "here"
        return digits("train", count)

    settings = [*SHORT, "data.name=some-digits", "data.source.count=80", "data.root=here"]
    Path("here").mkdir()
    runs = [train(Path(str(seed)), *settings, f"seed={seed}") for seed in (0, 1)]
    assert (results(runs[0])["train_images"], results(runs[0])["total"]) == (68, 12)
    assert cli("eval", *runs, "--json").json["total"] == 12
    assert "valid integer" in refused("train", *settings, "data.source.count=many")

import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsctl.config import config_to_yaml, load_config
from capsctl.config.keys import config_keys
from capsctl.config.presets import presets
from capsctl.config.registry import MODELS
from capsctl.config.sweep import plan_sweep
from capsctl.errors import UserError
from capsctl.training.schedule import total_steps

from helpers import cli, refused

ALL_KEYS = sorted({key for model in MODELS for key in config_keys(model)})


def load(text, *overrides, encoding="utf-8"):
    Path("c.yaml").write_bytes(text.encode(encoding))
    return load_config("c.yaml", overrides)


@pytest.mark.parametrize("name", presets())
def test_a_resolved_preset_and_a_printed_one_load_as_the_same_config(name):
    for_own_data = ("custom", "hyperspectral", "signals", "segment", "segcaps/nuclei")
    for_own_data += ("canonical/shapes",)
    overrides = ["data.path=01"] if name in for_own_data else []
    config = load_config(name, overrides)
    assert load(config_to_yaml(config)) == config
    assert load(cli("configs", name).out, *overrides) == config


def test_scientific_notation_is_a_number_in_files_and_overrides():
    assert load("extends: demo\ntrain: {lr: 1e-4}").train.lr == 1e-4
    assert load_config("demo", ["train.lr=3e-4"]).train.lr == 3e-4


@pytest.mark.parametrize("name", ["01", "no", "1e3", "2024-01-02"])
def test_text_stays_as_typed(name):
    assert load(f"extends: demo\ndata: {{label: {name}}}").data.label == name
    assert load_config("custom", [f"data.path=[{name}] é"]).data.path.endswith(f"[{name}] é")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(encoding):
    config = load("extends: demo\r\ndata:\r\n  label: café größe\r\n", encoding=encoding)
    assert config.data.label == "café größe"


def test_no_break_spaces_from_a_web_page():
    assert load("extends:\xa0demo\ntrain:\n\xa0\xa0lr:\xa00.5").train.lr == 0.5


def test_extends_is_relative_to_the_file_and_later_layers_win():
    Path("sub").mkdir()
    Path("sub/base.yaml").write_text("extends: demo\nseed: 1\ntrain: {lr: 0.5, batch_size: 3}")
    Path("sub/top.yaml").write_text("extends: base.yaml\nseed: 2\ntrain.lr: 0.25")
    config = load_config("sub/top.yaml", ["seed=3"])
    assert (config.seed, config.train.lr, config.train.batch_size) == (3, 0.25, 3)


def test_one_limit_clears_the_other_unless_both_are_given():
    assert load_config("capsnet/mnist", ["train.epochs=2"]).train.max_steps is None
    assert load_config("demo", ["train.max_steps=2"]).train.epochs is None
    both = load_config("demo", ["train.max_steps=2", "train.epochs=3"]).train
    assert (both.max_steps, both.epochs) == (2, 3)


def test_more_epochs_never_give_fewer_steps():
    steps = [
        total_steps(load_config("custom", ["data.path=x", f"train.epochs={n}"]).train, 2)
        for n in (1, 15, 30, 300)
    ]
    assert steps == [2, 400, 400, 600]


def test_a_published_figure_goes_when_the_experiment_changes():
    assert load_config(
        "capsnet/mnist", ["train.epochs=1", "model.routing_iterations=3"]
    ).published.accuracy
    for change in (
        "model.routing_iterations=1",
        "data.name=svhn",
        "data.path=x",
        "loss.reconstruction_weight=0",
    ):
        assert load_config("capsnet/mnist", [change]).published.accuracy is None


def test_a_key_that_a_later_layer_switches_off_is_dropped():
    text = config_to_yaml(
        load_config("capsnet/mnist", ["train.schedule=constant", "model.routing=uniform"])
    )
    assert "decay_rate" not in text and "routing_iterations" not in text


@pytest.mark.parametrize("key", ["loss.margin", "zzz", "train.learning_rate"])
def test_an_unknown_key_gets_at_most_three_suggestions(key):
    with pytest.raises(UserError) as refusal:
        load_config("demo", [f"{key}=1"])
    advice = str(refusal.value).partition(f"unknown key '{key}'. ")[2]
    assert advice.startswith(("Did you mean", "The nearest are")) and advice.count(",") <= 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "train.epoch=3: unknown key 'train.epoch'. Did you mean 'train.epochs'?"),
        ("loss.weight=3", "unknown key 'loss.weight'. The nearest are loss."),
        ("lr=3", "Did you mean 'train.lr'?"),
        ("model.name=capsnt", "Did you mean 'capsnet'?"),
        ("data.name=mnsit", "Did you mean 'mnist'?"),
        ("train.lr=fast", "train.lr is 'fast', but should be a valid number"),
        ("train.lr=nan", "finite"),
        ("train.epochs=0", "greater than or equal to 1"),
        ("train.epochs=true", "valid integer"),
        ("train=3", "is a section"),
        ("seed", "should be KEY=VALUE"),
        ("runtime.device=gpu", "auto, cpu, cuda"),
        ("model.pooling=mean", "only to mcnet"),
        ("data.viewpoints=novel-azimuth", "needs data.name=smallnorb"),
        ("train.patience=2", "needs validation data"),
        ("train.decay_rate=0.5", "needs train.schedule=exponential"),
    ],
)
def test_a_bad_override_is_named(override, message):
    assert message in refused("train", "demo", override)
    assert not Path("runs").exists()


def test_iterations_are_refused_where_routing_has_one_pass():
    assert "needs model.routing=dynamic" in refused(
        "summary", "efficient/mnist", "model.routing_iterations=3"
    )
    assert load_config("demo", ["model.routing=uniform", "model.routing_iterations=1"])


def test_naming_the_default_model_changes_nothing():
    assert load("data.name: mnist\nmodel.filters: 64", "model.name=capsnet").model.filters == 64


def test_a_decoder_weight_is_refused_for_a_model_without_capsules():
    assert "needs a model with capsules" in refused(
        "summary", "cnn/mnist", "loss.reconstruction_weight=0.1"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: demo\ntrain:\n  bach_size: 3", "c.yaml, line 3: unknown key 'train.bach_size'"),
        ("extends: demo\nseed: 1\nseed: 2", "line 3: 'seed' is set twice"),
        ("extends: demo\ntrain.lr: 1\ntrain: {lr: 2}", "'train.lr' is set twice"),
        ("extends: c.yaml", "circle"),
        ("extends: capsnet/mnst", "Did you mean 'capsnet/mnist'"),
        ("seed: !!python/object/apply:os.getpid []", "not allowed"),
        ("train:\n\tlr: 1", "line 2: not valid YAML"),
        ("", "key: value"),
        ("seed: " + "[" * 5000, "nested deeper"),
        ("seed: &a [*a]", "nested deeper"),
        (
            "a0: &a0 [1,1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "values",
        ),
        ("#" * 300_000, "larger than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_named(text, message):
    with pytest.raises(UserError, match=message):
        load(text)


PIECES = [
    *ALL_KEYS,
    "extends",
    "rows",
    "grid",
    "base",
    "demo",
    "train",
    "model",
    "data",
    "~",
    "1",
    "-1",
    "1e999",
    "true",
]
PIECES += [
    ": ",
    "\n",
    "\n  ",
    "- ",
    "[",
    "]",
    "{",
    "}",
    ",",
    "&a ",
    "*a",
    "!!",
    '"',
    "\\U",
    "\0",
    "? ",
]
SOUP = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)


@given(
    st.binary(max_size=60)
    | SOUP.map(lambda text: f"extends: demo\n{text}".encode())
    | SOUP.map(str.encode)
)
def test_any_file_gives_a_config_or_our_error(content):
    Path("c.yaml").write_bytes(content)
    with contextlib.suppress(UserError):
        assert load_config("c.yaml").train.lr > 0
    with contextlib.suppress(UserError):
        assert plan_sweep("c.yaml", [])


@given(st.lists(st.tuples(st.sampled_from(ALL_KEYS), SOUP).map("=".join), max_size=2))
def test_any_override_gives_a_config_or_our_error(overrides):
    with contextlib.suppress(UserError):
        assert load_config("demo", overrides).train.lr > 0

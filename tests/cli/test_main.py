import dataclasses
import inspect
import os
import re
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest
import typer

import capsctl
from capsctl.cli.main import app
from capsctl.config.keys import config_keys
from capsctl.config.presets import presets, sweep_files
from capsctl.config.registry import DATASETS, MODELS

from helpers import cli, refused, spawn

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands
PROMISED_METHODS = {
    "Classifier": "predict scores probabilities values capsules presences prepare reconstruct "
    "unfamiliarity",
    "nn.Router": "forward route explain start_transforms class_head uniform support_of",
    "models.Encoder": "loss pooling_winners on_grid load_pretrained lr_scales",
    "models.VectorEncoder": "add_routing route",
}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--help", 0),
        ("train --help", 0),
        ("configs", 0),
        ("train demo train.epoch=1", 2),
        ("summary nothing", 2),
    ],
)
def test_help_and_config_errors_never_import_torch(arguments, status):
    command = [sys.executable, "-X", "importtime", "-m", "capsctl", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert done.returncode == status and "typer" in imported and not {"torch", "numpy"} & imported


def test_a_name_that_the_locale_lacks_is_escaped(trained):
    Path("r.json").write_text(
        (trained / "results.json").read_text().replace('"label": null', '"label": "caf\\u00e9"')
    )
    process = spawn("report", "r.json", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "caf\\xe9" in process.communicate()[0] and process.returncode == 0


def test_debug_shows_the_traceback_wherever_it_stands():
    assert "Traceback" in cli("--debug", "train", "nothing", status=2).err
    assert "Traceback" in cli("train", "nothing", "--debug", status=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "capsctl train demo"),
        ("train custom", "data.path="),
        ("train demo --resume x", "leave out"),
        ("train --resume .", "not a run folder"),
        ("train a.yaml", "does not exist"),
        ("configs dmo", "'demo'"),
        ("train sweeps/mcnet-ablation", "capsctl sweep"),
    ],
)
def test_a_bad_command_line_says_what_to_do(arguments, message):
    assert message in refused(*arguments.split())


def flags():
    return {
        f"{name} {flag}"
        for name, command in COMMANDS.items()
        for p in command.params
        for flag in p.opts
        if flag.startswith("--")
    }


def public_names():
    def signature(prefix, function):
        names = inspect.signature(function).parameters
        return {
            prefix,
            *(f"{prefix} argument {position} {name}" for position, name in enumerate(names)),
        }

    names = {f"command {name}" for name in {*COMMANDS, *flags()}}
    names |= {
        f"key {model} {key}"
        for model in MODELS
        for key in config_keys(model)
        if key.startswith("model.")
    }
    names |= {f"key {key}" for key in config_keys("capsnet") if not key.startswith("model.")}
    names |= {f"preset {name}" for name in presets() | sweep_files()}
    names |= {f"python capsctl.{name}" for name in capsctl.__all__}
    for name in capsctl.__all__:
        if inspect.isfunction(function := getattr(capsctl, name)):
            names |= signature(f"python capsctl.{name}", function)
    names |= {f"python capsctl.models.{name}" for name in capsctl.models.__all__}
    names |= {f"data {name}" for name in DATASETS}
    for owner, methods in PROMISED_METHODS.items():
        for method in (f"{owner}.{name}" for name in methods.split()):
            names |= signature(f"python capsctl.{method}", attrgetter(method)(capsctl))
    fields = {
        "models.Output": capsctl.models.Output._fields,
        "Prediction": [field.name for field in dataclasses.fields(capsctl.Prediction)],
    }
    for owner, own in fields.items():
        names |= {f"python capsctl.{owner} field {at} {name}" for at, name in enumerate(own)}
    for module in (capsctl.nn, capsctl.ops):
        for name in set(module.__all__) - {"Kernels"}:
            names |= signature(f"python {module.__name__}.{name}", getattr(module, name))
    return names


def test_the_public_interface_only_grows():
    recorded = set((ROOT / "tests/stored/interface.txt").read_text().splitlines())
    assert not recorded - public_names(), "users depend on these"
    assert not public_names() - recorded, "add these lines to tests/stored/interface.txt"

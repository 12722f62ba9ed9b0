"""The runs that reproduce the papers, the most important first."""

from collections.abc import Sequence
from pathlib import Path

from capsctl.config.loading import load_config, with_overrides
from capsctl.config.registry import DATASETS
from capsctl.config.schema import Config
from capsctl.config.sweep import plan_sweep
from capsctl.errors import UserError, suggest

# Each headline is followed by the baseline that its paper sets against it, unless a table has that.
_HEADLINES = (
    "capsnet/mnist",
    "mcnet/cifar10",
    "capsnet/multimnist",
    "cnn/multimnist",
    "capsnet/affnist",
    "cnn/affnist",
)
_TABLES = ("capsnet-routing", "mcnet-ablation")


def _recipes() -> dict[str, Config]:
    """Return the config of every run that the papers need, by its folder's name, in order."""
    runs = {preset.replace("/", "-"): load_config(preset) for preset in _HEADLINES}
    rows = []
    for table in _TABLES:
        for name, config in plan_sweep(f"sweeps/{table}", []).items():
            rows.append((f"{table}-{name}", config))
    # Seed by seed, so that both tables have every row before either has error bars.
    for name, config in sorted(rows, key=lambda row: row[1].seed):
        if config not in runs.values():  # a headline is also a row of its table
            runs[name] = config
    return runs


def plan_papers(
    overrides: Sequence[str] = (), stand_ins: Sequence[str] = (), only: Sequence[str] = ()
) -> dict[str, Config]:
    """Return the config of each run of `capsctl reproduce`, by its folder's name.

    Args:
        overrides: `KEY=VALUE` settings for every run.
        stand_ins: Each is `NAME=OTHER`, and replaces the data set NAME by another one, or by a
            path.
        only: If any are given, only the runs whose names start with one of these are kept.
    """
    runs = _recipes()
    for prefix in only:
        if not any(name.startswith(prefix) for name in runs):
            names = [*(preset.replace("/", "-") for preset in _HEADLINES), *_TABLES]
            raise UserError(f"--only {prefix}: no run's name starts so. {suggest(prefix, names)}")
    data_sets = {str(config.data.name) for config in runs.values()}
    data_overrides = _data_overrides(stand_ins, data_sets)
    planned = {}
    for name, config in runs.items():
        if not only or name.startswith(tuple(only)):
            other_data = data_overrides.get(str(config.data.name), [])
            planned[name] = with_overrides(config, *other_data, *overrides)
    return planned


def _data_overrides(stand_ins: Sequence[str], used: set[str]) -> dict[str, list[str]]:
    """Return the overrides that put each stand-in in place, by the data set that it replaces."""
    data_overrides = {}
    for stand_in in stand_ins:
        name, _, other = stand_in.partition("=")
        if not other:
            raise UserError(f"--data {stand_in} should be like affnist=affnist-generated.")
        if name not in used:
            raise UserError(f"--data {stand_in}: no recipe uses '{name}'. {suggest(name, used)}")
        if other in DATASETS:
            data_overrides[name] = [f"data.name={other}"]
        elif Path(other).exists():
            data_overrides[name] = [f"data.path={other}"]
        else:
            advice = suggest(other, DATASETS)
            raise UserError(f"--data {stand_in}: {other} is no file, folder or data set. {advice}")
    return data_overrides

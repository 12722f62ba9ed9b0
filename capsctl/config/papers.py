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
    runs = {preset.replace("/", "-"): load_config(preset) for preset in _HEADLINES}
    rows = [
        (f"{table}-{name}", config)
        for table in _TABLES
        for name, config in plan_sweep(f"sweeps/{table}", []).items()
    ]
    # Seed by seed, so that both tables have every row before either has error bars.
    for name, config in sorted(rows, key=lambda row: row[1].seed):
        if config not in runs.values():  # a headline is also a row of its table
            runs[name] = config
    return runs


def plan_papers(
    overrides: Sequence[str] = (), stand_ins: Sequence[str] = (), only: Sequence[str] = ()
) -> dict[str, Config]:
    """Every run by its folder's name. A stand-in is `NAME=OTHER`, another data set or a path."""
    runs = _recipes()
    for start in only:
        if not any(name.startswith(start) for name in runs):
            names = [*(preset.replace("/", "-") for preset in _HEADLINES), *_TABLES]
            raise UserError(f"--only {start}: no run's name starts so. {suggest(start, names)}")
    replacements = _replacements(stand_ins, {str(config.data.name) for config in runs.values()})
    return {
        name: with_overrides(config, *replacements.get(str(config.data.name), ()), *overrides)
        for name, config in runs.items()
        if not only or name.startswith(tuple(only))
    }


def _replacements(stand_ins: Sequence[str], used: set[str]) -> dict[str, list[str]]:
    replacements = {}
    for stand_in in stand_ins:
        name, _, other = stand_in.partition("=")
        if not other:
            raise UserError(f"--data {stand_in} should be like affnist=affnist-generated.")
        if name not in used:
            raise UserError(f"--data {stand_in}: no recipe uses '{name}'. {suggest(name, used)}")
        named = other in DATASETS
        if not named and not Path(other).exists():
            advice = suggest(other, DATASETS)
            raise UserError(f"--data {stand_in}: {other} is no file, folder or data set. {advice}")
        replacements[name] = [f"data.{'name' if named else 'path'}={other}"]
    return replacements

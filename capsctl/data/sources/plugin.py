"""A plug-in's data set: a function that gives what `capsctl.train` takes as `data`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from capsctl.config.data import DataConfig
from capsctl.data.download import data_root
from capsctl.data.in_memory import as_arrays
from capsctl.data.own.loading import load_own
from capsctl.data.own.npz import array_catalog
from capsctl.data.sources.arrays import Labelled
from capsctl.data.sources.source import Source
from capsctl.errors import plugin_code


def plugin_source(function: Callable[..., Any], config: DataConfig) -> Source:
    """Call a plug-in's function, and make a named data set of what it returns.

    If it has no test split, one is cut, and is the same for every seed.
    """
    name = f"the data set '{config.name}'"
    root = {"root": data_root(config)} if "root" in inspect.signature(function).parameters else {}
    with plugin_code(name):
        arrays = as_arrays(function(**root, **config.source))
    dataset = load_own(array_catalog(arrays, Path(name)), DataConfig(path=name), seed=0)
    splits = {
        name: Labelled(np.asarray(split.images[split.rows]), split.targets.numpy())
        for name, split in dataset.splits.items()
    }
    spec = dataset.spec
    return Source(lambda config: splits, spec.classes, (spec.channels, *spec.stored_size))

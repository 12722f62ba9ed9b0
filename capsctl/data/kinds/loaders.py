"""The ways from a config's `data` section to a data set, of which `loader_for` chooses one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from capsctl.config.data import DataConfig
from capsctl.data.clouds import loading as clouds
from capsctl.data.in_memory import InMemory, as_arrays
from capsctl.data.masks.loading import describe_masks, load_masks, pairs_of, reload_masks
from capsctl.data.named import load_named, named_spec
from capsctl.data.own.loading import load_own, new_spec, reload_own
from capsctl.data.own.reading import read_catalog
from capsctl.data.scenes import loading as scenes
from capsctl.data.signals.catalog import read_other_signals, signal_arrays, signals_in_memory
from capsctl.data.signals.loading import (
    load_other_signals,
    load_signals,
    reload_signals,
    survey_signals,
)
from capsctl.data.signals.recordings import SignalFormat
from capsctl.data.signals.wording import speaking_of_signals
from capsctl.data.spec import DataSpec
from capsctl.data.split import Dataset

log = logging.getLogger(__name__)

Check = Callable[[DataSpec, int], object]  # may refuse a spec and a count of training images
Splits = dict[str, str] | None  # the split of each file, if a run recorded them


class Loader(ABC):
    """Loads the data that one `data` section describes."""

    def __init__(self, config: DataConfig) -> None:
        self.config = config

    def deciding_settings(self) -> str:
        """Write the settings that decide what is loaded, so that runs with the same can share it.

        Augmentation comes later, but its shift is checked against the samples' size.
        """
        return f"{self.config.model_dump_json(exclude={'augment'})} {self.config.augment.shift}"

    @abstractmethod
    def describe(self) -> DataSpec:
        """Give the classes and shapes, without loading the images."""

    @abstractmethod
    def load(self, seed: int, check: Check | None) -> Dataset:
        """Load the data of a new run. `check` may be called before any image is decoded."""

    @abstractmethod
    def reload(self, seed: int, spec: DataSpec, saved: Splits, seen: dict[str, Tensor]) -> Dataset:
        """Load the data of a run that has begun, with what that run recorded."""

    def load_other(self, data: Path | InMemory, spec: DataSpec, split: str) -> Dataset | None:
        """Load one split of other data for a trained model, unless that is read as images are."""
        return None

    def arrays_of(self, data: Any) -> dict[str, np.ndarray]:
        """Turn the data that a program holds into the arrays of an NPZ that `load` reads."""
        return as_arrays(data)


class _Named(Loader):
    """Loads a data set that `data.name` names."""

    def describe(self) -> DataSpec:
        return named_spec(self.config)

    def load(self, seed: int, check: Check | None) -> Dataset:
        return load_named(self.config, seed)

    def reload(self, seed: int, spec: DataSpec, saved: Splits, seen: dict[str, Tensor]) -> Dataset:
        return load_named(self.config, seed)


class _Labelled(Loader):
    """Loads the user's own images, with a label or a number for each."""

    def describe(self) -> DataSpec:
        return new_spec(self.config, read_catalog(Path(str(self.config.path)), self.config))

    def load(self, seed: int, check: Check | None) -> Dataset:
        config = self.config
        catalog = read_catalog(Path(str(config.path)), config)
        for note in catalog.notes:
            log.info(f"Layout   {note}")
        spec, count = new_spec(config, catalog), len(catalog.items)
        if check is not None:
            check(spec, min(max(1, count // 2), config.train_limit or count))
        return load_own(catalog, config, seed, spec)

    def reload(self, seed: int, spec: DataSpec, saved: Splits, seen: dict[str, Tensor]) -> Dataset:
        return reload_own(self.config, seed, spec, saved, seen)


class _Masked(Loader):
    """Loads images or volumes with masks, whether the user's own or generated."""

    def deciding_settings(self) -> str:
        return self.config.model_dump_json()  # a crop has a margin for its augmentation

    def describe(self) -> DataSpec:
        return describe_masks(self.config)

    def load(self, seed: int, check: Check | None) -> Dataset:
        pairs = pairs_of(self.config)
        for note in pairs.catalog.notes:
            log.info(f"Layout   {note}")
        return load_masks(pairs, self.config, seed)

    def reload(self, seed: int, spec: DataSpec, saved: Splits, seen: dict[str, Tensor]) -> Dataset:
        return reload_masks(self.config, seed, spec, saved, seen)


class _OneScene(Loader):
    """Loads one scene, whose labelled pixels are the samples."""

    def describe(self) -> DataSpec:
        return scenes.survey_scene(self.config).spec

    def load(self, seed: int, check: Check | None) -> Dataset:
        surveyed = scenes.survey_scene(self.config)
        dataset = scenes.load_scene(surveyed, self.config, seed)
        for note in surveyed.catalog.notes:
            log.info(f"Layout   {note}")
        return dataset

    def reload(self, seed: int, spec: DataSpec, saved: Splits, seen: dict[str, Tensor]) -> Dataset:
        return scenes.reload_scene(self.config, seed, spec, saved, seen)

    def load_other(self, data: Path | InMemory, spec: DataSpec, split: str) -> Dataset:
        source = data if isinstance(data, Path) else as_arrays(data.content)
        return scenes.load_other_scene(source, self.config, spec, split)


class _Signals(Loader):
    """Loads the user's own signals, as windows."""

    @speaking_of_signals()
    def describe(self) -> DataSpec:
        return survey_signals(self.config).spec

    @speaking_of_signals()
    def load(self, seed: int, check: Check | None) -> Dataset:
        surveyed = survey_signals(self.config)
        for note in surveyed.catalog.notes:
            log.info(f"Layout   {note}")
        return load_signals(surveyed, self.config, seed)

    @speaking_of_signals()
    def reload(self, seed: int, spec: DataSpec, saved: Splits, seen: dict[str, Tensor]) -> Dataset:
        return reload_signals(self.config, seed, spec, saved, seen)

    @speaking_of_signals()
    def load_other(self, data: Path | InMemory, spec: DataSpec, split: str) -> Dataset:
        reader = SignalFormat(self.config, spec)
        if isinstance(data, InMemory):
            catalog = signals_in_memory(data.content, reader, spec.classes)
        else:
            catalog = read_other_signals(data, reader)
        return load_other_signals(catalog, reader, split)

    @speaking_of_signals()
    def arrays_of(self, data: Any) -> dict[str, np.ndarray]:
        return signal_arrays(data)


class _Clouds(Loader):
    """Loads point clouds, whether the user's own or the packaged digits."""

    def describe(self) -> DataSpec:
        return clouds.describe_clouds(self.config, clouds.read_clouds(self.config))

    def load(self, seed: int, check: Check | None) -> Dataset:
        catalog = clouds.read_clouds(self.config)
        if self.config.path is not None:
            log.info(f"Layout   {'; '.join(catalog.notes)}")
        return clouds.load_clouds(catalog, self.config, seed)

    def reload(self, seed: int, spec: DataSpec, saved: Splits, seen: dict[str, Tensor]) -> Dataset:
        return clouds.reload_clouds(self.config, seed, spec, saved)

    def load_other(self, data: Path | InMemory, spec: DataSpec, split: str) -> Dataset:
        return clouds.load_other_clouds(data, self.config, spec, split)


def loader_for(config: DataConfig) -> Loader:
    """Choose what loads this data, by where it comes from and what its targets are."""
    if config.input == "scene":
        return _OneScene(config)
    if config.input == "signals":
        return _Signals(config)
    if config.has_clouds:
        return _Clouds(config)
    if config.task == "masks":
        return _Masked(config)
    return _Named(config) if config.path is None else _Labelled(config)

"""What a named data set provides."""

from collections.abc import Callable
from dataclasses import dataclass

from capsctl.config.data import DataConfig
from capsctl.data.sources.arrays import Labelled
from capsctl.data.split import Scene, Split


@dataclass(frozen=True)
class Source:
    load: Callable[[DataConfig], dict[str, Labelled]]
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # of a sample: channels, height, width
    scene: Callable[[str, Split, DataConfig], Scene] | None = None  # for generated samples
    generated_test: bool = False
    objects: int = 1

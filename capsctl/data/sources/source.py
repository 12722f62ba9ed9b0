"""What a named data set provides."""

from collections.abc import Callable
from dataclasses import dataclass

from capsctl.config.data import DataConfig
from capsctl.data.sources.arrays import Labelled
from capsctl.data.split import Scene, Split


@dataclass(frozen=True)
class Source:
    """Says how to load a named data set, and what is known of it without loading it."""

    load: Callable[[DataConfig], dict[str, Labelled]]  # gives each split, by name
    classes: tuple[str, ...]
    shape: tuple[int, int, int]  # of a sample: channels, height, width
    scene: Callable[[str, Split, DataConfig], Scene] | None = None  # for generated samples
    generated_test: bool = False  # whether its test images are made anew from the stored ones
    objects: int = 1  # in each image
    input: str = "images"  # the kind of input, as `DataSpec.input` names it

"""What a model must know about its bands. `DataSpec.bands` holds it."""

from capsctl.config.section import Section


class SceneSpec(Section):
    """Says how to write a map, for a model that answers for each pixel of a scene."""

    values: tuple[float, ...] = ()  # of each class in the label map; regression has none
    unlabelled: float = 0  # what a map of classes holds where the scene has no data
    labels_digest: int = 0  # of `data.scene.labels`, which shows whether `--set` has changed that


class BandSpec(Section):
    """Says which bands of a file are read, how each is scaled, and which people are shown."""

    count: int  # of the bands in each file
    numbers: tuple[int, ...]  # of those that are read, counted from 1
    shown: tuple[int, int, int]  # the numbers of those that are drawn as red, green and blue
    ranges: tuple[tuple[float, float], ...] = ()  # each one's stored values of black and white
    scene: SceneSpec | None = None

    @property
    def places(self) -> list[int]:
        """Give the places in a file, counted from 0, of the bands that are read."""
        return [number - 1 for number in self.numbers]

    def describe(self) -> str:
        """Say how many bands are read, and which of them pictures show."""
        read = len(self.numbers)
        bands = f"{read:,} of {self.count:,}" if read < self.count else f"{read:,}"
        if self.count == 1:
            return "1 band"
        return f"{bands} bands, with {', '.join(map(str, self.shown))} shown as red, green, blue"

"""Which of a folder's files are samples. That depends on the kind of input."""

from collections.abc import Iterator
from pathlib import Path

from capsctl.config.data import DataConfig
from capsctl.data.image_files import all_files, has_image_suffix, is_image
from capsctl.data.readers.arrays import ARRAY_SUFFIXES
from capsctl.data.signals.files import has_signal_suffix, is_signal_file


class SampleFiles:
    """Takes images for samples. Another kind of input overrides the first two methods."""

    def has_suffix(self, name: str) -> bool:
        """Say whether a name, such as a table's cell, ends as a sample's does."""
        return has_image_suffix(name)

    def is_sample(self, folder: Path, name: str) -> bool:
        """Say whether a file is a sample, by its name or else by its content."""
        return is_image(folder, name)

    def below(self, folder: Path) -> Iterator[str]:
        """List the samples below a folder as sorted relative paths."""
        return (name for name in all_files(folder) if self.is_sample(folder, name))


class _BandFiles(SampleFiles):
    """Takes files of arrays too, for `data.bands`."""

    def has_suffix(self, name: str) -> bool:
        return name.lower().endswith(ARRAY_SUFFIXES) or has_image_suffix(name)

    def is_sample(self, folder: Path, name: str) -> bool:
        return name.lower().endswith(ARRAY_SUFFIXES) or is_image(folder, name)


class _SignalFiles(SampleFiles):
    """Takes recordings, and no images."""

    def has_suffix(self, name: str) -> bool:
        return has_signal_suffix(name)

    def is_sample(self, folder: Path, name: str) -> bool:
        return is_signal_file(folder / name)


IMAGE_FILES = SampleFiles()


def sample_files(config: DataConfig) -> SampleFiles:
    """Give what tells this data's samples from other files."""
    if config.input == "signals":
        return _SignalFiles()
    return _BandFiles() if config.bands else IMAGE_FILES

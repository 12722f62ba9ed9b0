"""The image files and folders that a command is given."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from capsctl.data.images import image_files
from capsctl.errors import UserError


def expand_paths(paths: Sequence[Path]) -> Iterator[Path]:
    """Files as given, and the images below each folder. A bad path is reported at once."""
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Give image files or folders.")
        if path.is_dir() and next(image_files(path), None) is None:
            raise UserError(f"{path} holds no images.")

    def below(path: Path) -> Iterable[Path]:
        return (path / name for name in image_files(path)) if path.is_dir() else [path]

    return (file for path in paths for file in below(path))


def refuse_overwrite(out: Path, inputs: Iterable[Path]) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"{out} is one of the inputs. Write the result to another file.")

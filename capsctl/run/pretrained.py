"""The trained models that ship inside the package. `make pretrained` makes them."""

from pathlib import Path

from capsctl.errors import UserError, suggest

NAMES = ("pretrained/mnist", "pretrained/multimnist")


def file_of(name: str) -> Path:
    """Give the path of the checkpoint with one of the `NAMES`."""
    return Path(__file__).parents[1] / "data" / f"{name}.pt"


def find(run: Path) -> Path | None:
    """Give the shipped checkpoint that `run` names, unless the user has a file of that name."""
    if run.parent != Path("pretrained") or run.exists():
        return None
    if run.as_posix() not in NAMES:
        raise UserError(f"{run} does not exist. {suggest(run.as_posix(), NAMES)}")
    return file_of(run.as_posix())

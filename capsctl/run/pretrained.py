"""The trained models that ship inside the package. `make pretrained` makes them."""

from pathlib import Path

from capsctl.errors import UserError, suggest

NAMES = ("pretrained/mnist", "pretrained/multimnist")


def file_of(name: str) -> Path:
    return Path(__file__).parents[1] / "data" / f"{name}.pt"


def find(run: Path) -> Path | None:
    """The user's own file or folder of that name comes first."""
    if run.parent != Path("pretrained") or run.exists():
        return None
    if run.as_posix() not in NAMES:
        raise UserError(f"{run} does not exist. {suggest(run.as_posix(), NAMES)}")
    return file_of(run.as_posix())

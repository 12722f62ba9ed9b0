"""Arguments that several commands share."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsctl.errors import UserError

Run = Annotated[
    Path,
    Argument(metavar="RUN", help="A run folder, a checkpoint, or pretrained/mnist or /multimnist."),
]
Paths = Annotated[
    list[Path], Argument(metavar="PATH...", help="Images, folders, tables or NPZ files.")
]
ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A YAML file or a preset's name.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Overrides, such as train.epochs=5.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value and nothing else.")]
Limit = Annotated[int | None, Option(min=1, help="Use a class-balanced subset of this size.")]
Invert = Annotated[bool, Option("--invert", help="Swap dark and light in your images.")]
Drawing = Annotated[
    bool, Option("--drawing", help="Find a drawn digit's ink, and scale and centre it as in MNIST.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a runtime key, or where the data lies."),
]


def print_json(value: object) -> None:
    """Print a command's result as one line of JSON."""
    print(json.dumps(value))


def at_most_one(**given: object) -> None:
    """Refuse options that exclude one another."""
    names = [
        f"--{name.strip('_')}"
        for name, value in given.items()
        if value is not None and value is not False
    ]
    if len(names) > 1:
        raise UserError(f"{' and '.join(names)} cannot be used together. Choose one.")

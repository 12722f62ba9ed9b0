"""The keys under `data.columns` and `data.lists`, which say how tables and lists are read."""

from typing import ClassVar

from capsctl.config.data_needs import MOVABLE, NEW_OWN, OTHER_DATA, OWN
from capsctl.config.section import Section, key


class ColumnsConfig(Section):
    """A table's columns, by name, or by number from 1 if it has no header. Without these keys,
    they are recognised by their names and content."""

    shared: ClassVar = {"fixed": OTHER_DATA, "needs": (OWN,), "later": True}

    path: str | None = key(None, "The file's path, name or id")
    label: str | tuple[str, ...] | None = key(
        None,
        "The label, a list of columns of 0 and 1, or for regression a list of numbers' columns",
    )
    split: str | None = key(None, "train, val or test, or a flag such as `is_valid`; or `none`")
    group: str | None = key(None, "What must stay on one side of a split; or `none`")


class ListsConfig(Section):
    """Files that list the members of a split, by path, name, folder or group. A path that does not
    exist as typed starts at the data's folder."""

    shared: ClassVar = NEW_OWN | MOVABLE | {"path": "if it exists"}

    train: str | None = key(None, "With it, images that are in no list are left out")
    val: str | None = key(None, "The validation images")
    test: str | None = key(None, "The test images")

    def given(self) -> dict[str, str]:
        """Return the file of each split that has one."""
        return {split: file for split, file in self if file}

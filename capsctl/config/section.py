"""The base of every part of the schema, and the facts that each key carries."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1, le=2**40)]
Width = Annotated[int, Field(ge=1, le=65_536)]
Share = Annotated[float, Field(ge=0, lt=1)]
Iterations = Annotated[int, Field(ge=1, le=100)]


class Need(NamedTuple):
    """A condition without which a key would change nothing.

    Setting such a key is an error, so that no key is ever accepted and then ignored.
    """

    text: str  # ends the sentence "It needs ..."
    switches: str  # the keys that decide it, space-separated
    holds: Callable[[Any], object]  # given the whole config, it tells whether the need is met


@dataclass(frozen=True)
class Facts:
    """All that the program must know of a key, beyond its type and default."""

    meaning: str = ""  # its line in docs/reference/keys.md
    needs: tuple[Need, ...] = ()  # if one is not met, the key is idle: it would change nothing
    neutral: object = None  # a value that is accepted where the key is idle, if not the default
    fixed: str = ""  # why a resumed run cannot change it
    adjustable: bool = False  # `--set` may change it on a trained run
    incidental: bool = False  # runs that differ only in it share a row of a report
    local: bool = False  # it describes the machine, so a sweep may go on with another value
    later: bool = False  # it came after the first release: its default names no sweep's folder
    # Each of the next three lists keys, or whole sections if they end in a dot, like "published.".
    # A layer forgets what earlier layers said of those...
    replaces: tuple[str, ...] = ()  # ...when it sets this key,
    clears: tuple[str, ...] = ()  # when it changes it,
    lowering_clears: tuple[str, ...] = ()  # or when it lowers it
    text: bool = False  # its value is never parsed as YAML, even if it starts with a bracket
    path: bool | Literal["if it exists"] = False  # its value is a path, and is made absolute


def key(default: Any, meaning: str, **more: Any) -> Any:
    """Declare a key of the config, as a Pydantic field that carries its `Facts`.

    Each further argument is either a field of `Facts` or an argument of `pydantic.Field`.
    """
    facts: dict[str, Any] = {"meaning": meaning}
    for fact in fields(Facts):
        if fact.name in more:
            facts[fact.name] = more.pop(fact.name)
    return Field(default, json_schema_extra=facts, **more)


class Section(BaseModel):
    """A group of keys, such as `train`. It cannot be changed, and it refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    shared: ClassVar[dict[str, Any]] = {}  # the facts of each key that does not say otherwise

    @classmethod
    def facts(cls, name: str) -> Facts:
        """Return the facts of the key with this name.

        A subclass that only changes a key's default inherits the facts from its parent class.
        """
        found = dict(cls.shared)
        for parent in reversed(cls.__mro__):
            if field := getattr(parent, "model_fields", {}).get(name):
                found |= field.json_schema_extra or {}
        return Facts(**found)

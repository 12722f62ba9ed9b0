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
    """What must be so for a key to change anything. No key is ever accepted and ignored."""

    text: str  # ends the sentence "It needs ..."
    switches: str  # the keys that decide it, space-separated
    holds: Callable[[Any], object]  # of the whole config


@dataclass(frozen=True)
class Facts:
    """All that the program must know of a key, beyond its type and default."""

    meaning: str = ""
    needs: tuple[Need, ...] = ()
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
    text: bool = False  # never parsed, even if it starts with a bracket
    path: bool | Literal["if it exists"] = False  # made absolute


def key(default: Any, meaning: str, **more: Any) -> Any:
    """A field, from `Facts` and the arguments of `pydantic.Field`."""
    facts = {fact.name: more.pop(fact.name) for fact in fields(Facts) if fact.name in more}
    return Field(default, json_schema_extra={"meaning": meaning, **facts}, **more)


class Section(BaseModel):
    """Frozen, with unknown keys forbidden."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    shared: ClassVar[dict[str, Any]] = {}  # the facts of each key that does not say otherwise

    @classmethod
    def facts(cls, name: str) -> Facts:
        """A field that only changes its parent's default keeps its parent's facts."""
        found = dict(cls.shared)
        for parent in reversed(cls.__mro__):
            if field := getattr(parent, "model_fields", {}).get(name):
                found |= field.json_schema_extra or {}
        return Facts(**found)

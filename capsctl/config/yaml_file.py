"""YAML as flat, dotted keys that remember where they were written.

Every scalar but null stays text, and the schema converts it. So `1e-3` becomes a number, while a
folder called `01` or `no` keeps its name. Nothing in a file is ever constructed as an object.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from capsctl import limits
from capsctl.errors import UserError, first_line

_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{kind}"
    for kind in ("str", "int", "float", "bool", "null", "timestamp", "value", "merge", "seq", "map")
}


class Setting(NamedTuple):
    """A value, and the place where it was written, which an error message can then name."""

    value: Any
    place: str  # such as "my.yaml, line 3"


def parse_yaml(text: str, source: str) -> Any:
    """Parse YAML into nested dicts and lists of text, in which a dict's values are `Setting`s.

    `source` says where the text came from, for error messages.
    """
    # No-break spaces where YAML needs plain ones, as in text copied from a web page.
    text = re.sub(r"(?m)^[ \xa0]+|:\xa0", lambda match: match[0].replace("\xa0", " "), text)
    try:
        _check_nesting(text, source)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UserError(f"{source}: not valid YAML: {first_line(error)}.") from error
    return None if root is None else _convert(root, source, 0, itertools.count())


def parse_settings(text: str, source: str) -> dict[str, Setting]:
    """Parse a config file's text into its settings, by dotted key."""
    tree = parse_yaml(text, source)
    if not isinstance(tree, dict):
        raise UserError(f"{source} should hold 'key: value' lines. See `capsctl configs demo`.")
    return flatten(tree)


def flatten(tree: dict[str, Setting], prefix: str = "") -> dict[str, Setting]:
    """Turn nested settings into flat ones: {"train": {"lr": ...}} becomes {"train.lr": ...}."""
    flat: dict[str, Setting] = {}
    for name, setting in tree.items():
        key = prefix + name
        is_section = isinstance(setting.value, dict)
        leaves = flatten(setting.value, f"{key}.") if is_section else {key: setting}
        for leaf, found in leaves.items():
            if leaf in flat:
                raise UserError(f"{found.place}: '{leaf}' is set twice. Remove one.")
            flat[leaf] = found
    return flat


def _check_nesting(text: str, source: str) -> None:
    """Refuse YAML that is too deep or too long, before a tree is built from it.

    This reads the parser's flat stream of events, as building the tree would overflow the stack.
    """
    depth = 0
    for count, event in enumerate(yaml.parse(text, Loader=yaml.SafeLoader)):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        _check_size(source, depth, count)


def _check_size(source: str, depth: int, count: int) -> None:
    """Refuse a file whose nesting `depth`, or `count` of values so far, is over its limit."""
    if depth > limits.CONFIG_DEPTH:
        raise UserError(f"{source} is nested deeper than the limit of {limits.CONFIG_DEPTH}.")
    if count > limits.CONFIG_VALUES:
        raise UserError(f"{source} has more than the limit of {limits.CONFIG_VALUES:,} values.")


def _convert(node: yaml.Node, source: str, depth: int, counter: Iterator[int]) -> Any:
    """Turn a node of PyYAML's tree into text, None, a list, or a dict of `Setting`s."""
    _check_size(source, depth, next(counter))  # again, as aliases repeat and can form loops
    if node.tag not in _PLAIN_TAGS:
        raise UserError(f"{_place(node, source)}: the tag {node.tag} is not allowed.")
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_convert(item, source, depth + 1, counter) for item in node.value]
    mapping: dict[str, Setting] = {}
    for key, value in node.value:
        place = _place(key, source)
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"{place}: a key must be a plain name.")
        if key.value in mapping:
            raise UserError(f"{place}: '{key.value}' is set twice. Remove one.")
        mapping[key.value] = Setting(_convert(value, source, depth + 1, counter), place)
    return mapping


def _place(node: yaml.Node, source: str) -> str:
    """Return the file and line at which a node was written."""
    return f"{source}, line {node.start_mark.line + 1}"

"""The versions of a checkpoint's content, and the step from each to the next."""

from typing import Any

FORMAT_VERSION = 3

Content = dict[str, Any]


def _from_1(content: Content) -> Content:
    """Format 2 added plug-ins and refitted decoders, and reads some images differently."""
    data = content["data"] | {"first_loader": True}
    return content | {"plugins": {}, "refitted": {}, "data": data}


def _from_2(content: Content) -> Content:
    """Format 3 names the task, the kind of input, and the way of reading files."""
    data = dict(content["data"])
    kind = "points" if data.pop("points", False) else "images"
    reader = 1 if data.pop("first_loader", False) else 2
    return content | {"data": data | {"task": "classes", "input": kind, "reader": reader}}


_STEPS = {1: _from_1, 2: _from_2}


def migrated(content: Content) -> Content:
    """Bring a checkpoint's content from its own format up to today's."""
    for version in range(content["format_version"], FORMAT_VERSION):
        content = _STEPS[version](content)
    return content

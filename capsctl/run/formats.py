"""The versions of a checkpoint's content, and the step from each to the next."""

from typing import Any

FORMAT_VERSION = 2

Content = dict[str, Any]


def _from_1(content: Content) -> Content:
    data = content["data"] | {"first_loader": True}
    return content | {"plugins": {}, "refitted": {}, "data": data}


_STEPS = {1: _from_1}


def migrated(content: Content) -> Content:
    for version in range(content["format_version"], FORMAT_VERSION):
        content = _STEPS[version](content)
    return content

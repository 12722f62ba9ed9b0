"""The versions of a checkpoint's content, and the step from each to the next."""

import math
from typing import Any

FORMAT_VERSION = 3

Content = dict[str, Any]


def _from_1(content: Content) -> Content:
    """Convert to format 2, which added plug-ins and refitted decoders.

    It also reads some images differently, so an older run is marked to keep its own way.
    """
    data = content["data"] | {"first_loader": True}
    return content | {"plugins": {}, "refitted": {}, "data": data}


def _from_2(content: Content) -> Content:
    """Convert to format 3, which names the task, the kind of input and the way of reading files.

    Its best validation is by any metric, where format 2 had an accuracy, or -1 for none.
    """
    data = dict(content["data"])
    kind = "points" if data.pop("points", False) else "images"
    reader = 1 if data.pop("first_loader", False) else 2
    training = dict(content["training"])
    if selection := dict(training.get("selection") or {}):
        best, latest = selection.pop("best_accuracy"), selection.pop("latest_accuracy")
        training["selection"] = selection | {
            "best_merit": best if best >= 0 else -math.inf,
            "latest": {"val_accuracy": latest} if latest >= 0 else {},
        }
    data |= {"task": "classes", "input": kind, "reader": reader}
    return content | {"data": data, "training": training}


_STEPS = {1: _from_1, 2: _from_2}


def migrated(content: Content) -> Content:
    """Bring a checkpoint's content from its own format up to today's."""
    for version in range(content["format_version"], FORMAT_VERSION):
        content = _STEPS[version](content)
    return content

"""The conditions under which the keys of the `data` section apply, and the facts they share."""

from typing import Any

from capsctl.config.section import Need
from capsctl.config.signals import NO_SIGNALS

OTHER_DATA = "the run would mix two sets or orders of data"
# The data may move: its fingerprint, not its path, shows whether it is the same.
MOVABLE = {"fixed": "", "adjustable": True}
PAIRS = ("multimnist", "multimnist-sample", "multimnist-novel")
GENERATED = (*PAIRS, "affnist-generated", "mnist-scrambled", "constellations")
OWN = Need("data.path", "data.name", lambda c: c.data.path)
NEW_OWN: dict[str, Any] = {"needs": (OWN,), "later": True}
OF_OWN_IMAGES: dict[str, Any] = {"needs": (OWN, NO_SIGNALS), "later": True}
LABELS = Need(
    "a model that learns from labels", "model.name", lambda c: not c.model.learns_without_labels
)
HAS_TASK = Need(
    LABELS.text, LABELS.switches, lambda c: LABELS.holds(c) or c.model.name == "transforming"
)
CLOUDS = Need("point clouds", "data.input data.name data.path", lambda c: c.data.has_clouds)
PLAIN_CLASSES = Need("data.task=classes", "data.task", lambda c: c.data.task in (None, "classes"))
ANY_CLASSES = Need(
    "data.task=classes or ordinal", "data.task", lambda c: c.data.task != "regression"
)
OWN_OR_CLASSES = Need(
    "data.path", "data.name", lambda c: c.data.path or c.data.task not in ("regression", "ordinal")
)
CLUSTERING = Need("model.name=scae", "model.name", lambda c: c.model.name == "scae")
NO_CANVAS = Need(
    "a data set that is not drawn on a canvas of its own",
    "data.name",
    lambda c: not c.data.has_canvas,
)


def named(*names: str) -> tuple[Need]:
    """Make the need of a key that only applies to these named data sets."""
    text = f"data.name={' or '.join(names)}"
    return (Need(text, "data.name data.path", lambda c: c.data.name in names),)

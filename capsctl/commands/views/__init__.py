"""How each kind of run is shown: its text, its tables and its pictures.

A command asks for the view once, and never what kind of run it has.
"""

from typing import Any

from capsctl.commands.views.autoencoder import AutoencoderView
from capsctl.commands.views.base import View
from capsctl.commands.views.canonical import CanonicalView
from capsctl.commands.views.classes import ClassView
from capsctl.commands.views.masks import MaskView
from capsctl.commands.views.motions import MotionsView
from capsctl.commands.views.multi_label import MultiLabelView
from capsctl.commands.views.ordinal import OrdinalView
from capsctl.commands.views.points import PointsView
from capsctl.commands.views.regression import RegressionView
from capsctl.commands.views.scenes import SCENE_VIEWS
from capsctl.commands.views.signals import SIGNAL_VIEWS
from capsctl.run.trained import TrainedRun

__all__ = ["View", "task_in", "view_for", "view_of"]

_VIEWS: dict[str, type[View]] = {
    "classes": ClassView,
    "multi_label": MultiLabelView,
    "clusters": AutoencoderView,
    "masks": MaskView,
    "grouping": PointsView,
    "regression": RegressionView,
    "ordinal": OrdinalView,
    "motions": MotionsView,
    "canonical": CanonicalView,
}

# The views of the kinds of input that are not shown as images are, by kind and then by task.
_VIEWS_BY_KIND: dict[str, dict[str, type[View]]] = {
    "scene": SCENE_VIEWS,
    "signals": SIGNAL_VIEWS,
    "points": {"grouping": PointsView, "classes": CanonicalView},  # the latter for `check-data`
}


def view_for(task: str, kind: str | None = None) -> type[View]:
    """Give the view of a task and a kind of input. Its class methods need no trained run."""
    return _VIEWS_BY_KIND.get(kind or "images", _VIEWS)[task]


def task_in(results: dict[str, Any]) -> str:
    """Name the task of a run's results. Before format 3, only their keys tell it."""
    if "task" in results:
        return results["task"]
    if "losses" in results:
        return "clusters" if "clusters" in results else "grouping"
    return "multi_label" if "mean_average_precision" in results else "classes"


def view_of(run: TrainedRun) -> View:
    """Give the view of a trained run."""
    return view_for(run.task.name, run.network.spec.input)(run)

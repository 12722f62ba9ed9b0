"""What is asked of a network: its loss, its answers, and how they are scored.

A network builds its last layers from its task, so this package lies below `capsctl.models` and
imports that only for type annotations.
"""

from capsctl.data.spec import DataSpec
from capsctl.errors import UserError
from capsctl.tasks.base import Prediction, Task
from capsctl.tasks.canonical import Canonicalizing
from capsctl.tasks.classes import ClassTask
from capsctl.tasks.classification import OneClass, SeveralObjects
from capsctl.tasks.clustering import Clustering
from capsctl.tasks.evaluator import Scored
from capsctl.tasks.grouping import PointGrouping
from capsctl.tasks.motions import Motions
from capsctl.tasks.multi_label import MultiLabel
from capsctl.tasks.ordinal import Ordinal
from capsctl.tasks.regression import Regression
from capsctl.tasks.segmentation import Segmentation

__all__ = ["ClassTask", "Prediction", "Scored", "Task", "require_classes", "task_for"]


def task_for(spec: DataSpec) -> Task:
    """Give the task that `spec` describes. Nothing else chooses one."""
    if spec.task == "masks":
        return Segmentation(spec)
    if spec.input == "points":
        return PointGrouping(spec)
    if spec.input == "clouds":
        return Canonicalizing(spec)
    if spec.task == "motions":
        return Motions(spec)
    if spec.task == "regression":
        return Regression(spec)
    if spec.task == "ordinal":
        return Ordinal(spec)
    if spec.clusters:
        return Clustering(spec)
    if spec.multi_label:
        return MultiLabel(spec)
    return OneClass(spec) if spec.objects == 1 else SeveralObjects(spec)


def require_classes(task: Task, purpose: str) -> ClassTask:
    """Refuse a task without classes. `purpose` is a clause that says what they are needed for."""
    if not isinstance(task, ClassTask):
        raise UserError(f"{purpose}, and this model predicts no classes.")
    return task

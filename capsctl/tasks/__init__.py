"""What is learned, and how it is scored."""

from capsctl.data.spec import DataSpec
from capsctl.tasks.base import Scored, Task
from capsctl.tasks.classification import OneClass, SeveralObjects
from capsctl.tasks.clustering import Clustering, PointGrouping
from capsctl.tasks.multi_label import MultiLabel

__all__ = ["Scored", "Task", "task_for"]


def task_for(spec: DataSpec) -> Task:
    if spec.input == "points":
        return PointGrouping(spec)
    if spec.clusters:
        return Clustering(spec)
    if spec.multi_label:
        return MultiLabel(spec)
    return OneClass(spec) if spec.objects == 1 else SeveralObjects(spec)

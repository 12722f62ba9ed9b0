"""What is learned, and how it is scored."""

from capsctl.data.spec import DataSpec
from capsctl.tasks.base import Scored, Task
from capsctl.tasks.classification import OneClass, SeveralObjects

__all__ = ["Scored", "Task", "task_for"]


def task_for(spec: DataSpec) -> Task:
    return OneClass(spec) if spec.objects == 1 else SeveralObjects(spec)

"""Lookup of the task classes by the name that YAML and stored records use."""

from collections.abc import Mapping, Sequence
from typing import Any

from stratagem.spec.model import TaskName
from stratagem.tasks.base import Task
from stratagem.tasks.binary import BinaryTask
from stratagem.tasks.multiclass import MulticlassTask
from stratagem.tasks.regression import RegressionTask

TASK_TYPES: Mapping[str, type[Task]] = {
    task_type.name: task_type for task_type in (BinaryTask, MulticlassTask, RegressionTask)
}


def create_task(name: TaskName, classes: Sequence[Any]) -> Task:
    """Restore a task from the `task` and `classes` fields of a stored record."""
    return TASK_TYPES[name](classes)

"""Inference of the task from a label's values."""

from collections.abc import Mapping, Sequence
from typing import Any

from stratagem.engine.table import Table
from stratagem.errors import InputError, PrivateText
from stratagem.spec.experiment import LabelSpec
from stratagem.spec.model import TaskName
from stratagem.sql import functions as F
from stratagem.sql.references import find_passthrough_column
from stratagem.sql.types import (
    DOUBLE,
)
from stratagem.tasks.base import Task, format_label_values
from stratagem.tasks.binary import BinaryTask
from stratagem.tasks.identifiers import is_id_label
from stratagem.tasks.multiclass import MAX_CLASSES, MulticlassTask
from stratagem.tasks.outliers import describe_binary_outliers, describe_total
from stratagem.tasks.registry import TASK_TYPES
from stratagem.tasks.regression import RegressionTask


def infer_task(labels: Table, declared_task: TaskName | None, spec: LabelSpec) -> Task:
    """Return the task of a label, with its classes.

    Unless the task is declared, two values are binary, other text is multiclass and other numbers are regression.

    Args:
        labels: The training and test labels, in the single column `label`.
        declared_task: The experiment's `task` key, if it has one.
        spec: The label's definition.

    Raises:
        InputError: The label is constant, does not fit the task, or is ambiguous and the task is not declared.
    """
    most_frequent = labels.count_by("label").order_by(F.col("count").desc(), "label", limit=MAX_CLASSES + 1)
    value_counts = {row[0]: row[1] for row in most_frequent.collect()}
    values = sorted(value_counts)
    if len(values) == 1:
        raise InputError(
            f"every example's label is {values[0]!r}, so there is nothing to learn. Check its condition and horizon.",
            key=("label",),
        )
    if declared_task:
        return TASK_TYPES[declared_task].from_label_values(values)
    if len(values) == 2:
        return BinaryTask.from_label_values(values)
    task: Task
    if isinstance(values[0], str):
        task = MulticlassTask.from_label_values(values)
    else:
        _reject_id_label(spec, values)
        task = RegressionTask.from_label_values(values)
    if spec.value and (description := _describe_outliers(labels, value_counts)):
        raise InputError(
            t"it {PrivateText(description)}. Remove such rows, or exclude them with `where`. "
            t"If they are valid, add `task: {task.name}`.",
            key=("label",),
        )
    return task


def _describe_outliers(labels: Table, value_counts: Mapping[Any, int]) -> str | None:
    if (description := describe_binary_outliers(value_counts)) or isinstance(next(iter(value_counts)), str):
        return description
    label = F.col("label")
    return describe_total(*labels.compute(F.count_if(label != 0), F.sum(label.cast(DOUBLE)), F.max(label)))


def _reject_id_label(spec: LabelSpec, values: Sequence[Any]) -> None:
    """Raise an InputError if the label's numeric `values` are copied from an identifier column."""
    sql = spec.value or (spec.of if spec.agg in ("first", "last", "min", "max") else None)
    column_name = sql and find_passthrough_column(sql)
    if column_name and is_id_label(column_name, values):
        raise InputError(
            t"`{column_name}` is named like an id, and has the integers {PrivateText(format_label_values(values))}. "
            t"Add `task: multiclass` if they are classes (at most {MAX_CLASSES}), or `task: regression` if they "
            t"are quantities.",
            key=("label",),
        )

"""The abstract `Task`, which owns everything that depends on the type of the label."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import InputError
from stratagem.spec.model import TaskName
from stratagem.tasks.metrics import Metric


class Objective(Enum):
    """The loss that training minimises. Each model family maps it to its own implementation."""

    BINARY_LOG_LOSS = auto()
    MULTICLASS_LOG_LOSS = auto()
    SQUARED_ERROR = auto()
    ABSOLUTE_ERROR = auto()


class WeightedLabels(NamedTuple):
    """The encoded labels of one partition, with their population weights."""

    label: FloatArray
    weight: FloatArray


@dataclass(frozen=True)
class Task(ABC):
    """A type of prediction problem, bound to the classes of one label.

    Stored records hold `name` and `classes`, from which `registry.create_task` restores the object.
    """

    name: ClassVar[TaskName]
    """The name in YAML, in `--json` output and in stored records."""
    metrics: ClassVar[Mapping[str, Metric]]
    """The metrics that apply to this task, by name. The first is the default."""
    is_classification: ClassVar[bool] = False
    """Whether labels are class indices and predictions are probabilities."""

    classes: Sequence[Any] = field(default_factory=list)
    """The label's distinct values in ascending order. Empty unless `is_classification`."""

    @classmethod
    @abstractmethod
    def from_label_values(cls, values: Sequence[Any]) -> Self:
        """Create the task for a label.

        Args:
            values: The label's distinct values in ascending order. There are at least two. A long list may be
                truncated, but then has more than `multiclass.MAX_CLASSES` values.

        Raises:
            InputError: The task cannot represent these values.
        """

    @property
    def positive_class(self) -> Any | None:
        """The label value that counts as positive, or None if the task has no such value."""
        return None

    @property
    def output_count(self) -> int:
        """How many numbers a model predicts per example. Predictions are a matrix if it exceeds 1."""
        return 1

    @property
    def prediction_columns(self) -> list[str]:
        """The column of a scores table that holds each of the model's outputs."""
        return ["score"]

    def get_metric(self, name: str | None = None) -> Metric:
        """Return the metric called `name`, or the task's default metric if `name` is None.

        Raises:
            InputError: The metric does not apply to this task.
        """
        if name and name not in self.metrics:
            choices = ", ".join(f"`{metric_name}`" for metric_name in self.metrics)
            raise InputError(f"`{name}` cannot judge a {self.name} label. Choose from {choices}.")
        return self.metrics[name or next(iter(self.metrics))]

    @abstractmethod
    def get_objective(self, metric: Metric) -> Objective:
        """Return the training loss for a model that is tuned for `metric`."""

    @abstractmethod
    def encode_labels(self, labels: pa.ChunkedArray) -> FloatArray:
        """Convert a label column to the numbers that models and metrics take."""

    def to_target_matrix(self, encoded_labels: FloatArray) -> FloatArray:
        """Return the ideal model output for each label, with shape `(rows, output_count)`."""
        return encoded_labels[:, None]

    def to_predictions(self, outputs: FloatArray) -> FloatArray:
        """Convert a matrix of shape `(rows, output_count)` to the shape that metrics take."""
        return outputs[:, 0]

    def compute_baseline(self, metric: Metric, labels: PartitionedDataset[WeightedLabels]) -> FloatArray:
        """Return the constant prediction that minimises the objective for `metric`, as one row of predictions."""
        total_weight, label_sum = labels.map_reduce(
            lambda partition: np.array([partition.weight.sum(), partition.weight @ partition.label])
        )
        return np.array([label_sum / total_weight])


def format_label_values(values: Sequence[Any]) -> str:
    """Format the first five of a label's `values` for an error message."""
    return ", ".join(map(repr, values[:5])) + ", ..." * (len(values) > 5)

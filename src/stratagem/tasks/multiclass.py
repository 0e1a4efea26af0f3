"""Multiclass classification."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import InputError, PrivateText
from stratagem.tasks.base import Objective, WeightedLabels, format_label_values
from stratagem.tasks.classification import ClassificationTask
from stratagem.tasks.metrics import ACCURACY, BRIER, LOG_LOSS, Metric, index_by_name

MAX_CLASSES = 100


class MulticlassTask(ClassificationTask):
    """A label with up to `MAX_CLASSES` values. A prediction is a probability for each class."""

    name = "multiclass"
    metrics = index_by_name(LOG_LOSS, BRIER, ACCURACY)

    @classmethod
    def from_label_values(cls, values: Sequence[Any]) -> Self:
        if len(values) > MAX_CLASSES:
            preview = PrivateText(format_label_values(values))
            raise InputError(
                t"it has over {MAX_CLASSES} classes: {preview}. Group them, or make it a number.",
                key=("label",),
            )
        return cls(values)

    @property
    def output_count(self) -> int:
        return len(self.classes)

    @property
    def prediction_columns(self) -> list[str]:
        # Spark's column names are case-insensitive, so classes that differ only in case also need their index.
        if len({str(value).lower() for value in self.classes}) == len(self.classes):
            return [f"score_{value}" for value in self.classes]
        return [f"score_{index}_{value}" for index, value in enumerate(self.classes)]

    def get_objective(self, metric: Metric) -> Objective:
        return Objective.MULTICLASS_LOG_LOSS

    def to_target_matrix(self, encoded_labels: FloatArray) -> FloatArray:
        return np.asarray(encoded_labels[:, None] == np.arange(self.output_count), np.float64)

    def to_predictions(self, outputs: FloatArray) -> FloatArray:
        return outputs

    def compute_baseline(self, metric: Metric, labels: PartitionedDataset[WeightedLabels]) -> FloatArray:
        def sum_weights(partition: WeightedLabels) -> FloatArray:
            class_weights = np.bincount(partition.label.astype(int), partition.weight, self.output_count)
            return np.append(partition.weight.sum(), class_weights)

        sums = labels.map_reduce(sum_weights)
        return np.array([sums[1:] / sums[0]])

"""Regression."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.sorted_ranges import SortedRange, map_sorted_ranges
from stratagem.errors import InputError, PrivateText
from stratagem.tasks.base import Objective, Task, WeightedLabels, format_label_values
from stratagem.tasks.metrics import MAE, R2, RMSE, Metric, index_by_name


class RegressionTask(Task):
    """A numeric label. A prediction is its conditional mean or, for the metric `mae`, its conditional median."""

    name = "regression"
    metrics = index_by_name(RMSE, MAE, R2)

    @classmethod
    def from_label_values(cls, values: Sequence[Any]) -> Self:
        if isinstance(values[0], str):
            preview = PrivateText(format_label_values(values))
            raise InputError(t"regression needs numbers, and the label is text: {preview}.", key=("task",))
        return cls()

    def get_objective(self, metric: Metric) -> Objective:
        return Objective.ABSOLUTE_ERROR if metric.name == MAE.name else Objective.SQUARED_ERROR

    def encode_labels(self, labels: pa.ChunkedArray) -> FloatArray:
        return np.asarray(labels.to_numpy().astype(np.float64))

    def compute_baseline(self, metric: Metric, labels: PartitionedDataset[WeightedLabels]) -> FloatArray:
        if self.get_objective(metric) is Objective.SQUARED_ERROR:
            return super().compute_baseline(metric, labels)
        (candidates,) = map_sorted_ranges(
            labels, lambda partition: [(partition.label, [partition.weight])], [_find_median_candidate]
        )
        return np.concatenate(candidates)[:1]


def _find_median_candidate(sorted_range: SortedRange) -> FloatArray:
    """Return the range's first value whose cumulative weight reaches half of the total, or an empty array."""
    reaches_half = sorted_range.cumulative_weight[0] >= sorted_range.total_weight[0] / 2
    return np.asarray(sorted_range.values[reaches_half][:1])

"""Calibration, ROC and precision-recall curves, weighted to the population and reduced to a few points each."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.sorted_ranges import SortedRange, WeightedValues, map_sorted_ranges
from stratagem.evaluation.predicted import PredictedExamples
from stratagem.evaluation.results import Curve
from stratagem.spec.privacy import MIN_USERS_PER_VALUE
from stratagem.tasks.metrics import ScoredRows
from stratagem.tasks.problem import Problem

MAX_CURVE_CLASSES = 8
CALIBRATION_BINS = 10
CURVE_POINTS = 200


def compute_curves(
    problem: Problem, dataset: PartitionedDataset[PredictedExamples]
) -> dict[str, list[Curve]]:
    """Return the candidate's `calibration` curves and, for classification, its `roc` and `precision_recall` curves.

    A model with one output per class gets a one-vs-rest curve for each of the most frequent classes.
    """
    task = problem.task
    output_by_curve_name: dict[str, int | None] = {"model": None}
    if task.output_count > 1:
        class_indices = _select_curve_classes(task.output_count, dataset)
        if not class_indices:
            return {}
        output_by_curve_name = {str(task.classes[index]): index for index in class_indices}

    def iter_series(partition: PredictedExamples) -> Iterator[WeightedValues]:
        label, prediction, weight = partition.to_scored_rows()
        for index in output_by_curve_name.values():
            rows = (
                ScoredRows(label, prediction, weight)
                if index is None
                else ScoredRows(1.0 * (label == index), prediction[:, index], weight)
            )
            yield rows.prediction, [weight, weight * rows.prediction, weight * rows.label]
            if task.is_classification:
                yield rows.to_ranking()

    reducers: list[Callable[[SortedRange], FloatArray]] = (
        [_sum_by_decile, _compute_curve_points] if task.is_classification else [_sum_by_decile]
    )
    results = iter(map_sorted_ranges(dataset, iter_series, reducers * len(output_by_curve_name)))
    curves: dict[str, list[Curve]] = {"calibration": []}
    for name in output_by_curve_name:
        decile_sums = np.sum(next(results), axis=0)
        weight, predicted, observed = decile_sums[:, decile_sums[0] > 0]
        curves["calibration"].append(Curve(name=name, x=[*predicted / weight], y=[*observed / weight]))
        if task.is_classification and (points := np.hstack(next(results))).size:
            recall, false_positive_rate, precision = points
            curves.setdefault("roc", []).append(Curve(name=name, x=[0, *false_positive_rate], y=[0, *recall]))
            curves.setdefault("precision_recall", []).append(Curve(name=name, x=[*recall], y=[*precision]))
    return curves


def _select_curve_classes(class_count: int, dataset: PartitionedDataset[PredictedExamples]) -> list[int]:
    """Return the indices of the most frequent classes, without those of so few users that they may identify one."""
    row_counts, user_counts = dataset.map_reduce(partial(_count_rows_and_users, class_count))
    by_frequency = np.argsort(-row_counts, kind="stable")
    return [int(index) for index in by_frequency if user_counts[index] >= MIN_USERS_PER_VALUE][
        :MAX_CURVE_CLASSES
    ]


def _count_rows_and_users(class_count: int, partition: PredictedExamples) -> FloatArray:
    """Return each class's row count and distinct user count. A user's rows are all in one partition."""
    rows = pd.DataFrame({"label": partition.label.astype(int), "user": partition.user})
    return np.array(
        [np.bincount(table["label"], minlength=class_count) for table in (rows, rows.drop_duplicates())]
    )


def _sum_by_decile(sorted_range: SortedRange) -> FloatArray:
    """Return the sums of the weight, the weighted prediction and the weighted label in each population decile."""
    quantiles = (sorted_range.cumulative_weight[0] - sorted_range.weights[0]) / sorted_range.total_weight[0]
    bins = np.searchsorted(np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS - 1e-12, quantiles)
    return np.array([np.bincount(bins, weights, CALIBRATION_BINS) for weights in sorted_range.weights])


def _compute_curve_points(sorted_range: SortedRange) -> FloatArray:
    """Return rows of recall, false positive rate and precision.

    The points are evenly spaced along the ROC curve. A curve with few distinct scores has a point for each.
    """
    total_weight, cumulative_weight = sorted_range.total_weight, sorted_range.cumulative_weight
    if not total_weight.all():
        return np.empty((3, 0))
    rates = np.hstack([sorted_range.weight_before, cumulative_weight]) / total_weight
    grid_indices = np.searchsorted(np.linspace(0, 2, CURVE_POINTS)[1:] - 1e-9, rates.sum(axis=0))
    point_weights = cumulative_weight[:, np.diff(grid_indices) > 0]
    return np.vstack(
        [np.minimum(point_weights / total_weight, 1), point_weights[0] / point_weights.sum(axis=0)]
    )

"""The cluster bootstrap of one slice's metrics over its users, from sums that add up across partitions.

A user's group and a score's bin are derived from hashes, so no result depends on how the rows are partitioned.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stratagem.arrays import BoolArray, FloatArray, IndexArray
from stratagem.engine.sorted_ranges import SortedRange
from stratagem.engine.statistics import DistinctSample, Moments
from stratagem.evaluation.predicted import CANDIDATE_MODEL, PredictedExamples
from stratagem.tasks.metrics import AveragedMetric, RankMetric, ScoredRows
from stratagem.tasks.problem import Problem

RESAMPLE_COUNT = 1000
MAX_USER_GROUPS = 1000
"""Users are resampled in random groups, which preserves the variance and bounds the cost."""
MAX_SCORE_BINS = 256
"""In resamples, rank metrics merge adjacent scores into at most this many bins."""
MIN_BOOTSTRAP_USERS = 20
"""With fewer users, the bootstrap underestimates the uncertainty, so there is no interval."""

type MetricArrays = dict[str, dict[str, FloatArray]]
"""Arrays by model name, then by metric name."""

_BIN_WEIGHTS_KEY = "bin_weights"
"""In `compute_group_sums`, the key of the sums that all rank metrics share."""


@dataclass(frozen=True)
class SliceSummary:
    """The statistics of a slice from the first pass over its rows. They add up across partitions."""

    user_count: int
    label_moments: Moments
    sums: FloatArray
    """The sum of the weights and, for a model with one output, those of the weighted labels and predictions."""
    group_mask: BoolArray
    """For each user group, whether it has any of the slice's users."""
    positive_scores: Mapping[str, DistinctSample]
    """By model name, a sample of the positive examples' scores, negated as in `ScoredRows.to_ranking`."""

    @classmethod
    def from_partition(cls, problem: Problem, partition: PredictedExamples, row_indices: IndexArray) -> Self:
        label, prediction, weight = partition.to_scored_rows(CANDIDATE_MODEL, row_indices)
        users = pd.unique(partition.user[row_indices])
        positive_indices = row_indices[:0] if problem.task.positive_class is None else row_indices[label > 0]
        weighted_sums = [weight @ label, weight @ prediction] if problem.task.output_count == 1 else []
        return cls(
            len(users),
            Moments.from_values(label),
            np.array([weight.sum(), *weighted_sums]),
            np.bincount(_assign_user_groups(users, problem.seed), minlength=MAX_USER_GROUPS) > 0,
            {
                model_name: DistinctSample.from_values(-scores[positive_indices], 4 * MAX_SCORE_BINS)
                for model_name, scores in partition.predictions.items()
            },
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.user_count + other.user_count,
            self.label_moments + other.label_moments,
            self.sums + other.sums,
            self.group_mask | other.group_mask,
            {name: scores + other.positive_scores[name] for name, scores in self.positive_scores.items()},
        )


def compute_group_sums(
    problem: Problem, summary: SliceSummary, partition: PredictedExamples, row_indices: IndexArray
) -> MetricArrays:
    """Return, per user group, the sums for each averaged metric and the class weights per score bin.

    Args:
        problem: The task and the seed.
        summary: The summary of the whole slice.
        partition: One partition of the test examples.
        row_indices: The slice's rows in `partition`.
    """
    groups = _assign_user_groups(partition.user[row_indices], problem.seed)
    group_indices, group_count = (summary.group_mask.cumsum() - 1)[groups], int(summary.group_mask.sum())
    metrics = problem.task.metrics.values()
    sums: MetricArrays = {}
    for model_name in partition.predictions:
        rows = partition.to_scored_rows(model_name, row_indices)
        sums[model_name] = {
            metric.name: np.array(
                [
                    np.bincount(group_indices, term, group_count)
                    for term in metric.iter_weighted_terms(rows, summary.label_moments.minimum)
                ]
            )
            for metric in metrics
            if isinstance(metric, AveragedMetric)
        }
        if any(isinstance(metric, RankMetric) for metric in metrics):
            sums[model_name][_BIN_WEIGHTS_KEY] = _sum_weights_by_bin(
                rows, summary.positive_scores[model_name], group_indices, group_count
            )
    return sums


def bootstrap_metrics(problem: Problem, summary: SliceSummary, sums: Iterable[MetricArrays]) -> MetricArrays:
    """Return each metric's value on the original sample, followed by its value on each resample.

    Args:
        problem: The task and the seed.
        summary: The summary of the whole slice.
        sums: The result of `compute_group_sums` for each partition.
    """
    resamples = _draw_resamples(summary, problem.seed)
    values: MetricArrays = {}
    for model_name, model_sums in reduce(_add_metric_arrays, sums).items():
        values[model_name] = {}
        binned_scores = (
            SortedRange.from_values(np.empty(0), resamples @ model_sums[_BIN_WEIGHTS_KEY])
            if _BIN_WEIGHTS_KEY in model_sums
            else None
        )
        for name, metric in problem.task.metrics.items():
            if isinstance(metric, AveragedMetric):
                values[model_name][name] = metric.compute_from_sums(model_sums[name] @ resamples.T)
            elif isinstance(metric, RankMetric) and binned_scores:
                values[model_name][name] = metric.compute_contribution(binned_scores)
    return values


def _assign_user_groups(user_hashes: NDArray[np.uint64], seed: int) -> IndexArray:
    return np.asarray(pd.util.hash_array(user_hashes ^ np.uint64(seed)) % MAX_USER_GROUPS, np.intp)


def _sum_weights_by_bin(
    rows: ScoredRows, positive_scores: DistinctSample, group_indices: IndexArray, group_count: int
) -> FloatArray:
    """Return the weights of positives and of negatives, with shape `(2, groups, bins)`."""
    # Each score of a positive example gets a bin, and so does each gap between two such scores.
    edges = np.union1d(positive_scores.values, np.nextafter(positive_scores.values, np.inf))
    if len(edges) >= MAX_SCORE_BINS:
        edges = edges[np.arange(1, MAX_SCORE_BINS) * len(edges) // MAX_SCORE_BINS]
    (scores, class_weights), bin_count = rows.to_ranking(), len(edges) + 1
    flat_indices = group_indices * bin_count + np.searchsorted(edges, scores, "right")
    sums = [np.bincount(flat_indices, weights, group_count * bin_count) for weights in class_weights]
    return np.reshape(np.array(sums, float), (2, group_count, bin_count))


def _add_metric_arrays(left: MetricArrays, right: MetricArrays) -> MetricArrays:
    return {
        model_name: {name: array + right[model_name][name] for name, array in arrays.items()}
        for model_name, arrays in left.items()
    }


def _draw_resamples(summary: SliceSummary, seed: int) -> FloatArray:
    """Return how often each user group is drawn: a row of ones for the original sample, then a row per resample."""
    group_count = summary.group_mask.sum()
    resample_count = RESAMPLE_COUNT if summary.user_count >= MIN_BOOTSTRAP_USERS else 0
    draws = np.random.default_rng(seed).integers(group_count, size=(resample_count, group_count))
    counts = np.bincount(
        (draws + group_count * np.arange(resample_count)[:, None]).ravel(), minlength=draws.size
    )
    return np.vstack([np.ones(group_count), counts.reshape(draws.shape)])

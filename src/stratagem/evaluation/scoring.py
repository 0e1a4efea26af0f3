"""Metrics weighted to the population, with paired confidence intervals from a bootstrap over users."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset, add_elementwise
from stratagem.engine.sorted_ranges import SortedRange, WeightedValues, map_sorted_ranges
from stratagem.evaluation.predicted import CANDIDATE_MODEL, PredictedExamples
from stratagem.evaluation.resampling import (
    MIN_BOOTSTRAP_USERS,
    RESAMPLE_COUNT,
    MetricArrays,
    SliceSummary,
    bootstrap_metrics,
    compute_group_sums,
)
from stratagem.evaluation.results import Estimate, Evaluation, ReferenceComparison, Slice
from stratagem.evaluation.slices import SliceIndex
from stratagem.models.examples import Examples
from stratagem.spec.privacy import MIN_USERS_PER_VALUE
from stratagem.tasks.base import Task
from stratagem.tasks.metrics import Metric, RankMetric
from stratagem.tasks.problem import Problem


def evaluate_examples(
    problem: Problem,
    examples: Examples,
    prediction: FloatArray,
    reference_predictions: Mapping[str, FloatArray],
    slices: Mapping[str, pd.Series],
) -> Evaluation:
    """Evaluate examples that are in memory. See `PredictedExamples.from_examples` for the arguments."""
    partition = PredictedExamples.from_examples(examples, prediction, reference_predictions, slices)
    return evaluate_partitions(problem, PartitionedDataset.from_partitions(partition))


def evaluate_partitions(problem: Problem, dataset: PartitionedDataset[PredictedExamples]) -> Evaluation:
    """Compute all of the task's metrics for the candidate and each reference model, overall and for each slice."""
    slices = SliceIndex(dataset)
    summaries = dataset.map_reduce(
        lambda partition: [
            SliceSummary.from_partition(problem, partition, row_indices)
            for row_indices in slices.iter_row_indices(partition)
        ],
        add_elementwise,
    )

    def iter_group_sums(partition: PredictedExamples) -> Iterator[MetricArrays]:
        for summary, row_indices in zip(summaries, slices.iter_row_indices(partition), strict=True):
            yield compute_group_sums(problem, summary, partition, row_indices)

    values_by_slice = dataset.shuffle_reduce(
        iter_group_sums,
        lambda index, sums: bootstrap_metrics(problem, summaries[index], sums),
        len(summaries),
    )
    _adjust_for_binning(problem.task, dataset, slices, values_by_slice)
    overall, *slice_results = map(
        partial(_build_slice, problem.task, summaries[0].sums[0]),
        slices.iter_names(),
        summaries,
        values_by_slice,
        strict=False,
    )
    return Evaluation(overall=overall, slices=slice_results)


def compute_unpaired_gain(metric: Metric, candidate: Estimate, reference: Estimate) -> Estimate:
    """Return the difference of two estimates of `metric` from disjoint users, positive if `candidate` is better."""
    if candidate.value is None or reference.value is None:
        return Estimate()
    gain = metric.sign * (candidate.value - reference.value)
    if candidate.error is None or reference.error is None:
        return Estimate(value=gain)
    error = np.hypot(candidate.error, reference.error)
    return Estimate(value=gain, low=gain - 1.96 * error, high=gain + 1.96 * error, error=error)


def _adjust_for_binning(
    task: Task,
    dataset: PartitionedDataset[PredictedExamples],
    slices: SliceIndex,
    values_by_slice: list[MetricArrays],
) -> None:
    """Shift each rank metric's bootstrap values in place, so that the first is the exact, unbinned value.

    Binning the scores biases all resamples about equally, and the original sample shows by how much.
    """
    metrics = [metric for metric in task.metrics.values() if isinstance(metric, RankMetric)]
    if not metrics:
        return

    def iter_rankings(partition: PredictedExamples) -> Iterator[WeightedValues]:
        for row_indices in slices.iter_row_indices(partition):
            for model_name in partition.predictions:
                yield partition.to_scored_rows(model_name, row_indices).to_ranking()

    def compute_contributions(sorted_range: SortedRange) -> FloatArray:
        return np.array([metric.compute_contribution(sorted_range) for metric in metrics])

    values_by_ranking = [values for values_by_model in values_by_slice for values in values_by_model.values()]
    results = map_sorted_ranges(dataset, iter_rankings, [compute_contributions] * len(values_by_ranking))
    for values, contributions in zip(values_by_ranking, results, strict=True):
        for metric, exact_value in zip(metrics, np.sum(contributions, axis=0), strict=True):
            values[metric.name] = values[metric.name] - values[metric.name][0] + exact_value


def _build_slice(
    task: Task, population_weight: float, name: str, summary: SliceSummary, values_by_model: MetricArrays
) -> Slice:
    candidate_values, moments, user_count = (
        values_by_model[CANDIDATE_MODEL],
        summary.label_moments,
        summary.user_count,
    )
    weight, *weighted_sums = summary.sums

    def compare_with_reference(reference_values: Mapping[str, FloatArray]) -> ReferenceComparison:
        gains = {
            key: metric.sign * (candidate_values[key] - reference_values[key])
            for key, metric in task.metrics.items()
        }
        return ReferenceComparison(
            metrics=_build_estimates(reference_values, user_count), gains=_build_estimates(gains, user_count)
        )

    means = {
        key: total / weight
        for key, total in zip(("mean_label", "mean_prediction"), weighted_sums, strict=False)
    }
    notes = {
        "one class": task.is_classification and moments.minimum == moments.maximum,
        "few rows": moments.count < MIN_BOOTSTRAP_USERS,
        "few users": user_count < MIN_BOOTSTRAP_USERS <= moments.count,
    }
    return Slice(
        name=name,
        rows=moments.count,
        users=user_count,
        positives=None if task.positive_class is None else round(moments.mean * moments.count),
        share=weight / population_weight,
        notes=[note for note, applies in notes.items() if applies],
        metrics=_build_estimates(candidate_values, user_count),
        means=means if user_count >= MIN_USERS_PER_VALUE else {},
        rivals={
            model_name: compare_with_reference(values)
            for model_name, values in values_by_model.items()
            if model_name != CANDIDATE_MODEL
        },
    )


def _build_estimates(values_by_metric: Mapping[str, FloatArray], user_count: int) -> dict[str, Estimate]:
    return {
        name: _build_estimate(values[0], values[1:], user_count) for name, values in values_by_metric.items()
    }


def _build_estimate(value: float, resampled_values: FloatArray, user_count: int) -> Estimate:
    if np.isnan(value):
        return Estimate()
    defined_values = resampled_values[~np.isnan(resampled_values)]
    # If resamples often lack a class, that class has too few users for a confidence interval.
    if len(defined_values) < 0.975 * RESAMPLE_COUNT:
        return Estimate(value=value)
    # The expanded percentile interval: the bootstrap underestimates the variance and treats it as known, and
    # Student's t corrects for both.
    tail_probability = ndtr(stdtrit(user_count - 1, 0.025) * np.sqrt(user_count / (user_count - 1)))
    low, high = np.quantile(defined_values, [tail_probability, 1 - tail_probability])
    return Estimate(value=value, low=low, high=high, error=defined_values.std())

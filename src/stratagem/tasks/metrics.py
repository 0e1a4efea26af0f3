"""Weighted metrics. Each has one implementation, for partitioned rows and for many bootstrap resamples at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.sorted_ranges import SortedRange, WeightedValues, map_sorted_ranges

_MIN_PROBABILITY = 1e-15


class ScoredRows(NamedTuple):
    """The encoded labels, predictions and weights of one partition."""

    label: FloatArray
    prediction: FloatArray
    weight: FloatArray

    def to_ranking(self) -> WeightedValues:
        """Return the negated scores, so that the highest sorts first, with the positive and negative weights."""
        return -self.prediction, [self.weight * self.label, self.weight * (1 - self.label)]


@dataclass(frozen=True)
class Metric(ABC):
    """A measure of prediction quality. `Task.metrics` lists the ones that apply to a task."""

    name: str
    sign: int
    """1 if higher is better, -1 if lower is better."""

    @abstractmethod
    def compute(self, dataset: PartitionedDataset[ScoredRows]) -> float:
        """Return the exact value, or NaN if it is undefined, as the AUC of a single class is."""


@dataclass(frozen=True)
class AveragedMetric(Metric):
    """A metric that is a function of the weighted means of per-row terms."""

    terms: Callable[[FloatArray, FloatArray], Sequence[FloatArray]]
    """Maps labels and predictions to the per-row terms."""
    formula: Callable[..., FloatArray] = np.asarray
    """Maps the terms' means to the metric."""
    center_labels: bool = False
    """Whether to shift the labels towards 0 first, so that their variance does not suffer from cancellation."""

    def compute(self, dataset: PartitionedDataset[ScoredRows]) -> float:
        center = (
            dataset.map_reduce(lambda rows: rows.label.min(initial=np.inf), min) if self.center_labels else 0
        )
        sums = dataset.map_reduce(
            lambda rows: np.array([term.sum() for term in self.iter_weighted_terms(rows, center)])
        )
        return float(self.compute_from_sums(sums))

    def iter_weighted_terms(self, rows: ScoredRows, center: float) -> Iterator[FloatArray]:
        """Yield the row weights, then each weighted term. The weights are NaN if any prediction is not finite.

        Args:
            rows: One partition.
            center: Any one label, the same for all partitions. It is subtracted if `center_labels` is set.
        """
        label, prediction = (values - center if self.center_labels else values for values in rows[:2])
        yield rows.weight if np.isfinite(prediction).all() else rows.weight * np.nan
        with np.errstate(all="ignore"):
            weighted_terms = [rows.weight * term for term in self.terms(label, prediction)]
        yield from weighted_terms

    def compute_from_sums(self, sums: FloatArray) -> FloatArray:
        """Return the metric from the sums of `iter_weighted_terms`. A second axis of `sums` holds resamples."""
        with np.errstate(all="ignore"):
            values = self.formula(*(sums[1:] / sums[0]))
        return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class RankMetric(Metric):
    """A binary metric that is a sum over the distinct scores in descending order."""

    terms: Callable[[SortedRange], FloatArray]

    def compute(self, dataset: PartitionedDataset[ScoredRows]) -> float:
        with dataset.persist_temporarily() as persisted:
            (contributions,) = map_sorted_ranges(
                persisted, lambda rows: [rows.to_ranking()], [self.compute_contribution]
            )
        return float(sum(contributions))

    def compute_contribution(self, sorted_range: SortedRange) -> FloatArray:
        """Return what one range of the sorted scores adds to the metric, or NaN if the metric is undefined."""
        with np.errstate(all="ignore"):
            contribution = self.terms(sorted_range).sum(axis=-1)
        has_both_classes = (sorted_range.total_weight[..., 0] > 0).all(axis=0)
        return np.where(has_both_classes & np.isfinite(sorted_range.values).all(), contribution, np.nan)


def index_by_name(*metrics: Metric) -> Mapping[str, Metric]:
    """Return `metrics` by name, in the given order."""
    return {metric.name: metric for metric in metrics}


def _to_class_probabilities(prediction: FloatArray) -> FloatArray:
    """Return one column per class. A binary prediction has only the positive class's probability."""
    return prediction if prediction.ndim == 2 else np.column_stack([1 - prediction, prediction])


def _get_true_class_probability(label: FloatArray, prediction: FloatArray) -> FloatArray:
    return np.asarray(_to_class_probabilities(prediction)[np.arange(len(label)), label.astype(int)])


def _compute_log_loss_terms(label: FloatArray, prediction: FloatArray) -> list[FloatArray]:
    return [-np.log(np.maximum(_get_true_class_probability(label, prediction), _MIN_PROBABILITY))]


def _compute_squared_error_terms(label: FloatArray, prediction: FloatArray) -> list[FloatArray]:
    if prediction.ndim == 1:
        return [(prediction - label) ** 2]
    return [(prediction**2).sum(axis=1) - 2 * _get_true_class_probability(label, prediction) + 1]


def _compute_accuracy_terms(label: FloatArray, prediction: FloatArray) -> list[FloatArray]:
    return [np.asarray(_to_class_probabilities(prediction).argmax(axis=1) == label, np.float64)]


def _compute_absolute_error_terms(label: FloatArray, prediction: FloatArray) -> list[FloatArray]:
    return [np.abs(prediction - label)]


def _compute_r2_terms(label: FloatArray, prediction: FloatArray) -> list[FloatArray]:
    return [*_compute_squared_error_terms(label, prediction), label, label**2]


def _compute_r2(mean_squared_error: FloatArray, mean: FloatArray, mean_square: FloatArray) -> FloatArray:
    return 1 - mean_squared_error / (mean_square - mean**2)


def _compute_auc_terms(sorted_range: SortedRange) -> FloatArray:
    positive_weight, negative_weight = sorted_range.weights
    # A positive that ties with a negative counts as half a correctly ordered pair.
    positives_above = sorted_range.cumulative_weight[0] - positive_weight / 2
    return np.asarray(negative_weight * positives_above / sorted_range.total_weight.prod(axis=0))


def _compute_precision_terms(sorted_range: SortedRange) -> FloatArray:
    cumulative_weight = sorted_range.cumulative_weight
    precision = np.nan_to_num(cumulative_weight[0] / cumulative_weight.sum(axis=0))
    return np.asarray(sorted_range.weights[0] * precision / sorted_range.total_weight[0])


LOG_LOSS = AveragedMetric("log_loss", -1, _compute_log_loss_terms)
AUC = RankMetric("auc", 1, _compute_auc_terms)
AVERAGE_PRECISION = RankMetric("average_precision", 1, _compute_precision_terms)
BRIER = AveragedMetric("brier", -1, _compute_squared_error_terms)
ACCURACY = AveragedMetric("accuracy", 1, _compute_accuracy_terms)
RMSE = AveragedMetric("rmse", -1, _compute_squared_error_terms, np.sqrt)
MAE = AveragedMetric("mae", -1, _compute_absolute_error_terms)
R2 = AveragedMetric("r2", 1, _compute_r2_terms, _compute_r2, center_labels=True)

"""An exact distributed sort of weighted values, whose result is reduced one range of values at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset, add_elementwise
from stratagem.engine.statistics import DistinctSample

VALUES_PER_RANGE = 500_000
"""The approximate number of values that one task sorts."""


type WeightedValues = tuple[FloatArray, Sequence[FloatArray]]
"""An array of values, and one or more parallel arrays of weights."""


@dataclass(frozen=True)
class SortedRange:
    """A contiguous range of the distinct values, ascending. Each weight array has one row for each type of weight."""

    values: FloatArray
    weights: FloatArray
    weight_before: FloatArray
    """The total weight of all values below the range."""
    total_weight: FloatArray

    @classmethod
    def from_values(cls, values: FloatArray, weights: FloatArray) -> Self:
        """Return the single range that holds all of `values`, which are distinct and ascending."""
        total = weights.sum(axis=-1, keepdims=True)
        return cls(values, weights, np.zeros_like(total), total)

    @cached_property
    def cumulative_weight(self) -> FloatArray:
        """The total weight of the values up to and including each value."""
        return np.asarray(self.weight_before + self.weights.cumsum(axis=-1))


def map_sorted_ranges[T, U](
    dataset: PartitionedDataset[T],
    get_series: Callable[[T], Iterable[WeightedValues]],
    reducers: Sequence[Callable[[SortedRange], U]],
) -> list[list[U]]:
    """Sort each series across all partitions, and reduce each range of its values in parallel.

    Args:
        dataset: The partitions.
        get_series: Returns a partition's values and weights for each series.
        reducers: For each series, the function to apply to each of its ranges.

    Returns:
        For each series, its reducer's result for each range, in ascending order.
    """
    bounds_by_series = (
        _compute_range_bounds(dataset, get_series)
        if len(dataset) > 1 and reducers
        else [np.empty(0)] * len(reducers)
    )
    series_of_range = [
        series_index for series_index, bounds in enumerate(bounds_by_series) for _ in range(len(bounds) + 1)
    ]

    def reduce_range(range_index: int, range_pieces: Iterator[SortedRange]) -> U:
        if len(pieces := list(range_pieces)) == 1:
            return reducers[series_of_range[range_index]](pieces[0])
        values, weights = _sum_weights_by_value(
            np.hstack([piece.values for piece in pieces]), np.hstack([piece.weights for piece in pieces])
        )
        weight_before, total_weight = np.sum(
            [(piece.weight_before, piece.total_weight) for piece in pieces], axis=0
        )
        return reducers[series_of_range[range_index]](
            SortedRange(values, weights, weight_before, total_weight)
        )

    results = dataset.shuffle_reduce(
        partial(_split_into_ranges, get_series, bounds_by_series), reduce_range, len(series_of_range)
    )
    results_by_series: list[list[U]] = [[] for _ in reducers]
    for series_index, result in zip(series_of_range, results, strict=True):
        results_by_series[series_index].append(result)
    return results_by_series


def _compute_range_bounds[T](
    dataset: PartitionedDataset[T], get_series: Callable[[T], Iterable[WeightedValues]]
) -> list[FloatArray]:
    """Return each series' range boundaries, which are quantiles of a sample of its distinct values."""

    def summarize_partition(partition: T) -> list[Any]:
        return [
            summary
            for values, _ in get_series(partition)
            for summary in (len(values), DistinctSample.from_values(values, 4096))
        ]

    summaries = dataset.map_reduce(summarize_partition, add_elementwise)
    return [
        sample.values[np.arange(1, range_count) * len(sample) // range_count]
        for value_count, sample in zip(summaries[::2], summaries[1::2], strict=True)
        for range_count in [1 + value_count // VALUES_PER_RANGE]
    ]


def _split_into_ranges[T](
    get_series: Callable[[T], Iterable[WeightedValues]], bounds_by_series: Sequence[FloatArray], partition: T
) -> Iterator[SortedRange]:
    for weighted_values, bounds in zip(get_series(partition), bounds_by_series, strict=True):
        values, weights = _sum_weights_by_value(*weighted_values)
        total_weight = weights.sum(axis=1, keepdims=True)
        weight_before = np.zeros_like(total_weight)
        for start, end in pairwise([0, *np.searchsorted(values, bounds), len(values)]):
            yield SortedRange(values[start:end], weights[:, start:end], weight_before, total_weight)
            weight_before = weight_before + weights[:, start:end].sum(axis=1, keepdims=True)


def _sum_weights_by_value(values: FloatArray, weights: Iterable[FloatArray]) -> tuple[FloatArray, FloatArray]:
    distinct_values, value_indices = np.unique(values, return_inverse=True)
    return distinct_values, np.array(
        [np.bincount(value_indices, row, len(distinct_values)) for row in weights], np.float64
    )

"""Mergeable statistics of a partitioned column. None depends on how the rows are partitioned."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.spec.privacy import MIN_USERS_PER_VALUE

_MAX_SHUFFLE_PARTITIONS = 16
"""Each output partition reads from every input partition, so their number is limited."""


@dataclass(frozen=True)
class Moments:
    """The count, mean, population standard deviation and range of the finite values. `+` merges two."""

    count: int = 0
    mean: float = 0.0
    std: float = 0.0
    minimum: float = math.inf
    maximum: float = -math.inf

    @classmethod
    def from_values(cls, values: FloatArray) -> Self:
        if not (is_finite := np.isfinite(values)).all():
            values = values[is_finite]
        if not len(values):
            return cls()
        minimum, maximum = float(values.min()), float(values.max())
        # The squares of very large values would overflow.
        scaled = values / (scale := max(-minimum, maximum) or 1.0)
        scaled -= (mean := scaled.mean())
        std = math.sqrt(np.einsum("i,i", scaled, scaled) / len(values))
        return cls(len(values), scale * float(mean), scale * std, minimum, maximum)

    def __add__(self, other: Self) -> Self:
        count = self.count + other.count
        self_fraction, other_fraction = self.count / (count or 1), other.count / (count or 1)
        scaled_mean_difference = (self_fraction * other_fraction) ** 0.5 * self.mean - (
            self_fraction * other_fraction
        ) ** 0.5 * other.mean
        std = math.hypot(
            self_fraction**0.5 * self.std, other_fraction**0.5 * other.std, scaled_mean_difference
        )
        mean = self_fraction * self.mean + other_fraction * other.mean
        return type(self)(
            count, mean, std, min(self.minimum, other.minimum), max(self.maximum, other.maximum)
        )


@dataclass(frozen=True)
class DistinctSample:
    """The sorted distinct values, or a sample of `max_size` of them chosen by hash. `+` merges two."""

    values: NDArray[Any]
    max_size: int

    @classmethod
    def from_values(cls, values: NDArray[Any], max_size: int) -> Self:
        if len(values := np.unique(values)) > max_size:
            values = np.sort(values[pd.util.hash_array(values).argpartition(max_size)[:max_size]])
        return cls(values, max_size)

    def __add__(self, other: Self) -> Self:
        return self.from_values(np.concatenate([self.values, other.values]), self.max_size)

    def __len__(self) -> int:
        return len(self.values)


class TopValues(NamedTuple):
    values: list[str]
    """In descending order of frequency, with ties in alphabetical order."""
    other_count: int
    """The number of distinct values that are not in `values`."""


def find_top_values[T](
    dataset: PartitionedDataset[T],
    get_columns: Callable[[T], Mapping[str, pd.Series]],
    max_values: int,
    get_users: Callable[[T], NDArray[Any]] | None = None,
) -> dict[str, TopValues]:
    """Return the most frequent values of each string column.

    The counts are shuffled by value, so no process holds all the distinct values.

    Args:
        dataset: The partitions.
        get_columns: Returns a partition's columns, by name.
        max_values: The maximum number of values to return for a column.
        get_users: Returns the user of each row of a partition. If it is given, values that fewer than
            `MIN_USERS_PER_VALUE` users have are never listed.
    """
    min_users = MIN_USERS_PER_VALUE if get_users else 0
    partition_count = min(len(dataset), _MAX_SHUFFLE_PARTITIONS)

    def split_counts(partition: T) -> Iterator[dict[str, pd.DataFrame]]:
        users = pd.factorize(get_users(partition))[0] if get_users else 0
        counts = {
            name: _count_rows_and_users(values, users) for name, values in get_columns(partition).items()
        }
        partition_indices = {
            name: pd.util.hash_array(table.index.to_numpy(object)) % partition_count
            for name, table in counts.items()
        }
        for index in range(partition_count):
            yield {name: table[partition_indices[name] == index] for name, table in counts.items()}

    def merge_counts(
        _index: int, pieces: Iterator[dict[str, pd.DataFrame]]
    ) -> dict[str, tuple[list[Any], int]]:
        counts = reduce(
            lambda left, right: {name: left[name].add(right[name], fill_value=0) for name in left}, pieces
        )
        result = {}
        for name, table in counts.items():
            row_counts = table["rows"][table["users"] >= min_users].nlargest(max_values, "all")
            result[name] = (
                sorted((-count, value) for value, count in row_counts.items())[:max_values],
                len(table),
            )
        return result

    top_values, results = {}, dataset.shuffle_reduce(split_counts, merge_counts, partition_count)
    for name in results[0]:
        candidates = sorted(candidate for result in results for candidate in result[name][0])
        values = [value for _, value in candidates[:max_values]]
        top_values[name] = TopValues(values, sum(result[name][1] for result in results) - len(values))
    return top_values


def _count_rows_and_users(values: pd.Series, users: NDArray[np.intp] | int) -> pd.DataFrame:
    """Return the `rows` and distinct `users` of each value that is not null. `users` are non-negative codes."""
    codes, distinct_values = pd.factorize(values)
    # A null's code is -1, so every code is raised by one.
    code_count = len(distinct_values) + 1
    pairs = pd.unique(users * code_count + codes + 1)
    counts = {
        "rows": np.bincount(codes + 1, minlength=code_count),
        "users": np.bincount(pairs % code_count, minlength=code_count),
    }
    return pd.DataFrame(counts)[1:].set_axis(
        pd.Index([str(value) for value in distinct_values], dtype=object)
    )


def round_statistic(value: float) -> float:
    """Keep three significant digits of a mean or an extreme, which may be one user's exact value."""
    return float(f"{value:.3g}")

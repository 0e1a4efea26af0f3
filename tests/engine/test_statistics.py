from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.statistics import DistinctSample, Moments, find_top_values


def generate_partitions(values):
    return st.lists(st.lists(values, max_size=12), min_size=1, max_size=4)


@given(generate_partitions(st.sampled_from([*"abcdef", None])), st.integers(1, 4))
def test_top_values_are_counted_over_all_partitions(partitions, max_size):
    counts = Counter(value for partition in partitions for value in partition if value)
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    actual = find_top_values(
        PartitionedDataset.from_partitions(*partitions),
        lambda partition: {"x": pd.Series(partition, dtype=object)},
        max_size,
    )
    assert actual == {"x": (ranked[:max_size], len(ranked[max_size:]))}


@given(generate_partitions(st.integers(-99, 99) | st.just(np.nan)), st.sampled_from([1, 1e300]))
def test_moments_merge_even_where_squares_would_overflow(partitions, scale):
    actual = PartitionedDataset.from_partitions(*partitions).map_reduce(
        lambda partition: Moments.from_values(scale * np.array(partition, float))
    )
    values = pd.Series([value for partition in partitions for value in partition], dtype=float).dropna()
    assert actual.count == len(values)
    if actual.count:
        statistics = np.array([actual.mean, actual.std, actual.minimum, actual.maximum]) / scale
        assert statistics == pytest.approx([values.mean(), values.std(ddof=0), values.min(), values.max()])


@given(generate_partitions(st.integers(0, 30)), st.integers(1, 8))
def test_distinct_sample_does_not_depend_on_partitioning(partitions, max_size):
    all_values = np.concatenate(partitions, dtype=float)
    actual = PartitionedDataset.from_partitions(*partitions).map_reduce(
        lambda partition: DistinctSample.from_values(np.array(partition, float), max_size)
    )
    assert list(actual.values) == list(DistinctSample.from_values(all_values, max_size).values)
    assert len(actual) == min(max_size, len(set(all_values)))

"""Reductions over ranges of an array.

They do not subtract prefix sums, so a huge or infinite value affects only the ranges that contain it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stratagem.arrays import IndexArray

type ValueArray = NDArray[Any]

_BLOCK_SIZE = 64


def reduce_ranges(
    combine: np.ufunc, values: ValueArray, starts: IndexArray, stops: IndexArray, identity: Any
) -> ValueArray:
    """Return the reduction of `values[start:stop]` by `combine` for each range, or `identity` if it is empty.

    A long range is split into a partial head block, whole blocks and a partial tail block. The whole blocks are
    reduced recursively. This is fastest when the ranges ascend.
    """
    long_ranges = np.flatnonzero(stops - starts > 4 * _BLOCK_SIZE)
    if not len(long_ranges):
        return _reduce_short_ranges(combine, values, starts, stops, identity)
    first_blocks, end_blocks = -(-starts[long_ranges] // _BLOCK_SIZE), stops[long_ranges] // _BLOCK_SIZE
    head_stops = stops.copy()
    head_stops[long_ranges] = first_blocks * _BLOCK_SIZE
    result = _reduce_short_ranges(combine, values, starts, head_stops, identity)
    block_results = combine.reduceat(values, np.arange(0, len(values), _BLOCK_SIZE))
    middle_results = reduce_ranges(combine, block_results, first_blocks, end_blocks, identity)
    tail_results = _reduce_short_ranges(
        combine, values, end_blocks * _BLOCK_SIZE, stops[long_ranges], identity
    )
    result[long_ranges] = combine(combine(result[long_ranges], middle_results), tail_results)
    return result


def update_ranges(
    combine: np.ufunc,
    values: ValueArray,
    starts: IndexArray,
    stops: IndexArray,
    output: ValueArray,
    identity: Any,
) -> None:
    """Combine each value into its range `output[start:stop]` in place, using a segment tree over `output`."""
    if not (is_nonempty := starts < stops).any():
        return
    values, starts, stops = values[is_nonempty], starts[is_nonempty], stops[is_nonempty]
    has_odd_start, has_odd_stop = (starts & 1).astype(bool), (stops & 1).astype(bool)
    combine.at(output, starts[has_odd_start], values[has_odd_start])
    combine.at(output, stops[has_odd_stop] - 1, values[has_odd_stop])
    parent_level = np.full((len(output) + 1) // 2, identity, output.dtype)
    update_ranges(combine, values, (starts + 1) >> 1, stops >> 1, parent_level, identity)
    combine(output, parent_level.repeat(2)[: len(output)], out=output)


def _reduce_short_ranges(
    combine: np.ufunc, values: ValueArray, starts: IndexArray, stops: IndexArray, identity: Any
) -> ValueArray:
    result = np.full(len(starts), identity, values.dtype)
    nonempty_ranges = np.flatnonzero(starts < stops)
    if len(nonempty_ranges):
        boundaries = np.column_stack([starts[nonempty_ranges], stops[nonempty_ranges]]).ravel()
        # `reduceat` rejects the index `len(values)`, so the last value of the array is combined separately.
        last_index = len(values) - 1
        result[nonempty_ranges] = combine.reduceat(values, np.minimum(boundaries, last_index))[::2]
        truncated_ranges = nonempty_ranges[
            (stops[nonempty_ranges] > last_index) & (starts[nonempty_ranges] < last_index)
        ]
        result[truncated_ranges] = combine(result[truncated_ranges], values[last_index])
    return result

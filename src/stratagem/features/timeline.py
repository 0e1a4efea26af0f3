"""A bucket's facts in sorted order, and the facts that are visible in each example's window."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stratagem.arrays import IndexArray
from stratagem.features.ranges import ValueArray, reduce_ranges, update_ranges
from stratagem.features.sort_keys import MicrosArray, SortKeyArray, SortKeyEncoder


@dataclass(frozen=True)
class Timeline:
    """The sort keys and times of a bucket's facts.

    The first `on_time_count` facts are on time: known at their own time, and never retracted. The others are
    irregular. Each of the two groups is sorted.
    """

    encoder: SortKeyEncoder
    sort_keys: SortKeyArray
    times: MicrosArray
    on_time_count: int
    visible_from: SortKeyArray
    visible_until: SortKeyArray
    """An irregular fact is visible at each sort key k with visible_from < k <= visible_until."""

    def search_keys(self, sort_keys: SortKeyArray) -> IndexArray:
        """Return the insertion index of each of `sort_keys` among the on-time facts."""
        return np.searchsorted(self.sort_keys[: self.on_time_count], sort_keys)


@dataclass(frozen=True)
class SortedExamples:
    """Examples in sort key order, with the search results that all their windows share."""

    timeline: Timeline
    sort_keys: SortKeyArray
    times: MicrosArray

    @cached_property
    def fact_indices(self) -> IndexArray:
        return self.timeline.search_keys(self.sort_keys)

    @cached_property
    def visible_ranges(self) -> tuple[IndexArray, IndexArray]:
        """For each irregular fact, the start and stop index of the examples that can see it."""
        starts, stops = (
            np.searchsorted(self.sort_keys, bounds, "right")
            for bounds in (self.timeline.visible_from, self.timeline.visible_until)
        )
        return starts, stops


class WindowFrame:
    """The facts in each example's window, for one window length.

    An on-time fact is visible from its own time on, so each example reduces a range of those facts. An irregular fact
    is visible during one time interval, so it updates a range of examples.

    Args:
        examples: The examples.
        bounds: The sort key at which each example's window starts, or ends if `is_forward`. They must ascend.
        is_forward: Whether windows start at the example's time, instead of ending there.
    """

    def __init__(self, examples: SortedExamples, bounds: SortKeyArray, is_forward: bool) -> None:
        self.examples = examples
        self.timeline = examples.timeline
        self.example_count = len(bounds)
        self._bounds = bounds
        at_example, at_bound = examples.fact_indices, self.timeline.search_keys(bounds)
        self.start_indices, self.end_indices = (
            (at_example, at_bound) if is_forward else (at_bound, at_example)
        )

    def reduce_values(self, combine: np.ufunc, values: ValueArray, identity: Any) -> ValueArray:
        """Return the reduction by `combine` of each example's window. `values` has one element for each fact."""
        result = reduce_ranges(
            combine, values[: self.timeline.on_time_count], self.start_indices, self.end_indices, identity
        )
        update_ranges(
            combine, values[self.timeline.on_time_count :], *self._irregular_ranges, result, identity
        )
        return result

    def count_facts(self, mask: NDArray[np.bool_] | None) -> ValueArray:
        """Return the number of facts in each example's window, counting only those in `mask` if it is given."""
        if mask is not None:
            return self.reduce_values(np.add, mask.astype(np.int64), 0)
        result: ValueArray = (
            self.end_indices
            - self.start_indices
            + count_covering_ranges(*self._irregular_ranges, self.example_count)
        )
        return result

    def get_fact_indices(self, example_index: int) -> IndexArray:
        starts, stops = self._irregular_ranges
        irregular_indices = (
            np.flatnonzero((starts <= example_index) & (example_index < stops)) + self.timeline.on_time_count
        )
        return np.concatenate(
            [np.arange(self.start_indices[example_index], self.end_indices[example_index]), irregular_indices]
        )

    def get_example_ranges(self) -> tuple[IndexArray, IndexArray]:
        """Return, for each fact, the start and stop index of the examples whose window includes it."""
        on_time_count = self.timeline.on_time_count
        starts, stops = (
            np.arange(self.example_count + 1).repeat(np.diff(indices, prepend=0, append=on_time_count))
            for indices in (self.end_indices, self.start_indices)
        )
        return np.concatenate([starts, self._irregular_ranges[0]]), np.concatenate(
            [stops, self._irregular_ranges[1]]
        )

    @cached_property
    def _irregular_ranges(self) -> tuple[IndexArray, IndexArray]:
        starts, stops = self.examples.visible_ranges
        window_stops = np.searchsorted(
            self._bounds, self.timeline.sort_keys[self.timeline.on_time_count :], "right"
        )
        return starts, np.maximum(starts, np.minimum(stops, window_stops))


def count_covering_ranges(starts: IndexArray, stops: IndexArray, size: int) -> ValueArray:
    """Return the number of ranges `[start, stop)` that contain each index below `size`."""
    return (np.bincount(starts, minlength=size + 1) - np.bincount(stops, minlength=size + 1)).cumsum()[:size]

"""Implements each `agg` as reductions over a window frame."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stratagem.arrays import IndexArray
from stratagem.features.ranges import ValueArray
from stratagem.features.sort_keys import SortKeyArray
from stratagem.features.timeline import WindowFrame, count_covering_ranges
from stratagem.spec.measure import Agg
from stratagem.sql.arrow_arrays import from_numpy, to_numpy

_MICROS_PER_DAY = 86_400_000_000


class Operand:
    """The input values of an aggregation, with derived arrays that are cached for all windows.

    Args:
        values: One value for each fact of a timeline. A null or NaN excludes the fact. None includes every fact.
        sort_keys: The sort key of each fact.
        get_known_times: Returns the time at which each of the given facts became known.
    """

    def __init__(
        self,
        values: pa.Array | None,
        sort_keys: SortKeyArray,
        get_known_times: Callable[[IndexArray], ValueArray],
    ) -> None:
        if values is not None and pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
            values = pc.if_else(pc.is_nan(values), pa.nulls(len(values), values.type), values)
        self.values: Any = values
        self.sort_keys, self._get_known_times = sort_keys, get_known_times

    @cached_property
    def valid_mask(self) -> NDArray[np.bool_] | None:
        """Whether each fact has a value, or None if all do."""
        if self.values is None or not self.values.null_count:
            return None
        return to_numpy(self.values.is_valid(), np.bool_)

    @cached_property
    def float_values(self) -> ValueArray:
        """The values as doubles, with 0 for null."""
        return to_numpy(self.values.cast(pa.float64(), safe=False), np.float64, 0)

    @cached_property
    def true_mask(self) -> NDArray[np.bool_] | None:
        """Whether each fact is true: non-zero for a number or Boolean, else non-null. None if all are."""
        is_numeric = (
            self.values is not None
            and not pa.types.is_string(self.values.type)
            and not pa.types.is_temporal(self.values.type)
        )
        return self.float_values != 0 if is_numeric else self.valid_mask

    def fill_invalid(self, values: ValueArray, fill_value: Any) -> ValueArray:
        return values if self.valid_mask is None else np.where(self.valid_mask, values, fill_value)

    @cached_property
    def value_ranking(self) -> FactRanking:
        return FactRanking(to_numpy(pc.sort_indices(self.values), np.intp), self)

    @cached_property
    def latest_ranking(self) -> FactRanking:
        return self._rank_by_time(1)

    @cached_property
    def earliest_ranking(self) -> FactRanking:
        return self._rank_by_time(-1)

    def _rank_by_time(self, sign: int) -> FactRanking:
        """Rank the facts by time: the latest highest if `sign` is 1, and the earliest highest if it is -1.

        Among facts with the same time, the one known last ranks highest, and then the one with the greatest value.
        """
        order = np.argsort(self.sort_keys, kind="stable")[::sign].copy()
        sorted_keys = self.sort_keys[order]
        equals_previous = sorted_keys[1:] == sorted_keys[:-1]
        tied_positions = np.flatnonzero(np.append(equals_previous, False) | np.append(False, equals_previous))
        tied_facts = order[tied_positions]
        tie_groups = np.append(0, np.cumsum(~equals_previous))[tied_positions]
        tie_breakers = pa.Table.from_arrays(
            [
                from_numpy(tie_groups),
                from_numpy(self._get_known_times(tied_facts)),
                self.values.take(from_numpy(tied_facts)),
            ],
            ["tie_group", "known_at", "value"],
        )
        tie_order = pc.sort_indices(tie_breakers, [(name, "ascending") for name in tie_breakers.column_names])
        order[tied_positions] = tied_facts[to_numpy(tie_order, np.intp)]
        return FactRanking(order, self)

    @cached_property
    def value_groups(self) -> tuple[IndexArray, ValueArray]:
        """The indices of the non-null facts, stably grouped by value, and each one's dictionary code."""
        # Adding zero turns -0.0 into 0.0.
        values = (
            pc.add(self.values, from_numpy(np.zeros(1))[0])
            if pa.types.is_floating(self.values.type)
            else self.values
        )
        codes = to_numpy(values.dictionary_encode().indices, np.int32, -1).astype(np.int64)
        fact_indices = np.flatnonzero(codes >= 0)
        packed_keys = np.sort(codes[fact_indices] << 32 | fact_indices)
        return packed_keys & (2**32 - 1), packed_keys >> 32


class FactRanking:
    """A total order of the facts, which turns selecting a value of any type into a reduction over integer ranks."""

    def __init__(self, order: IndexArray, operand: Operand) -> None:
        self._order, self._operand = order, operand
        self._ranks = np.empty_like(order)
        self._ranks[order] = np.arange(len(order))

    def select_value(self, frame: WindowFrame, combine: np.ufunc = np.maximum) -> pa.Array:
        """Return the value of each example's highest-ranked fact, or lowest with `np.minimum`; null if it has none."""
        identity = -1 if combine is np.maximum else len(self._order)
        ranks = frame.reduce_values(combine, self._operand.fill_invalid(self._ranks, identity), identity)
        return self._operand.values.take(from_numpy(self._order).take(from_numpy(ranks, ranks == identity)))


def compute_aggregate(agg: Agg, frame: WindowFrame, operand: Operand) -> pa.Array:
    """Return `agg` of `operand` over each example's facts in `frame`."""
    match agg:
        case "count":
            return from_numpy(frame.count_facts(operand.valid_mask))
        case "count_distinct":
            return from_numpy(_count_distinct(frame, operand))
        case "any":
            return from_numpy(frame.count_facts(operand.true_mask) > 0)
        case "none":
            return from_numpy(frame.count_facts(operand.true_mask) == 0)
        case "sum":
            return _nan_to_null(frame.reduce_values(np.add, operand.float_values, 0))
        case "mean":
            return _nan_to_null(
                frame.reduce_values(np.add, operand.float_values, 0) / frame.count_facts(operand.valid_mask)
            )
        case "std":
            return _nan_to_null(_compute_std(frame, operand))
        case "min" | "max":
            return _compute_extremum(frame, operand, np.minimum if agg == "min" else np.maximum)
        case "first":
            return operand.earliest_ranking.select_value(frame)
        case "last":
            return operand.latest_ranking.select_value(frame)
        case "days_since_first" | "days_since_last":
            combine = np.fmin if agg == "days_since_first" else np.fmax
            times = frame.reduce_values(
                combine, operand.fill_invalid(frame.timeline.times.astype(np.float64), np.nan), np.nan
            )
            return _nan_to_null(np.abs(frame.examples.times - times) / _MICROS_PER_DAY)


def _nan_to_null(values: ValueArray) -> pa.Array:
    return from_numpy(values, np.isnan(values))


def _compute_extremum(frame: WindowFrame, operand: Operand, combine: np.ufunc) -> pa.Array:
    data_type = operand.values.type
    if pa.types.is_floating(data_type):
        values, bounds = operand.float_values, (-np.inf, np.inf)
    elif pa.types.is_integer(data_type):
        values, bounds = to_numpy(operand.values.cast(pa.int64()), np.int64, 0), (-(2**63), 2**63 - 1)
    else:
        return operand.value_ranking.select_value(frame, combine)
    identity = bounds[combine is np.minimum]
    extrema = frame.reduce_values(combine, operand.fill_invalid(values, identity), identity)
    return from_numpy(extrema, frame.count_facts(operand.valid_mask) == 0).cast(data_type)


def _compute_std(frame: WindowFrame, operand: Operand) -> ValueArray:
    """Return the sample standard deviation, as Spark does, with NaN for fewer than two values."""
    values, counts = operand.float_values, frame.count_facts(operand.valid_mask)
    sum_of_squares = frame.reduce_values(np.add, values * values, 0)
    squared_deviations = sum_of_squares - frame.reduce_values(np.add, values, 0) ** 2 / counts
    is_imprecise = (counts > 1) & (squared_deviations < 1e-6 * sum_of_squares)
    if is_imprecise.any():
        # Catastrophic cancellation. Usually all the values are equal; otherwise recompute from the values.
        minima = frame.reduce_values(np.minimum, operand.fill_invalid(values, np.inf), np.inf)
        maxima = frame.reduce_values(np.maximum, operand.fill_invalid(values, -np.inf), -np.inf)
        squared_deviations[is_imprecise] = 0
        for example_index in np.flatnonzero(is_imprecise & (minima < maxima)):
            fact_indices = frame.get_fact_indices(int(example_index))
            fact_indices = (
                fact_indices if operand.valid_mask is None else fact_indices[operand.valid_mask[fact_indices]]
            )
            squared_deviations[example_index] = (values[fact_indices] - minima[example_index]).var() * len(
                fact_indices
            )
    return np.asarray(np.where(counts > 1, np.sqrt(squared_deviations / (counts - 1)), np.nan))


def _count_distinct(frame: WindowFrame, operand: Operand) -> ValueArray:
    """Return the number of distinct values in each example's window.

    A value counts for the union of its facts' example ranges. Each range is clipped to start after the previous ones
    of the same value, so that counting the ranges that cover an example counts each value once.
    """
    starts, stops = frame.get_example_ranges()
    fact_indices, codes = operand.value_groups
    # With a short window, most facts are in no example's window.
    in_use = np.flatnonzero((starts < stops)[fact_indices])
    # Offsetting each value into its own interval lets one running maximum serve all values.
    fact_indices, offsets = fact_indices[in_use], codes[in_use] * (frame.example_count + 1)
    starts, stops = starts[fact_indices] + offsets, stops[fact_indices] + offsets
    if frame.timeline.on_time_count < len(operand.sort_keys):
        order = np.argsort(starts, kind="stable")
        starts, stops = starts[order], stops[order]
    starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(stops)[:-1])
    is_nonempty = starts < stops
    return count_covering_ranges(
        (starts - offsets)[is_nonempty], (stops - offsets)[is_nonempty], frame.example_count
    )

"""Reads a bucket's facts with Arrow, and sorts them into a timeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stratagem.arrays import IndexArray
from stratagem.facts.batches import (
    ARRIVED_AT,
    ID,
    KNOWN_AT,
    RETRACTED_AT,
    TIME,
    USER,
    VISIBLE_UNTIL,
    read_slots,
)
from stratagem.features.ranges import ValueArray
from stratagem.features.sort_keys import MAX_TIME_US, MicrosArray, SortKeyArray, SortKeyEncoder, is_unsorted
from stratagem.features.timeline import Timeline
from stratagem.spec.measure import Agg
from stratagem.spec.time import Duration
from stratagem.sql.arrow_arrays import from_numpy, to_numpy
from stratagem.storage.batches import SlotFile
from stratagem.storage.store import Store

if TYPE_CHECKING:
    from stratagem.engine.table import Projection

_TIMESTAMP_COLUMNS = (TIME, KNOWN_AT, ARRIVED_AT, RETRACTED_AT, VISIBLE_UNTIL)


@dataclass(frozen=True)
class AggregationRequest:
    """One output column.

    Attributes:
        name: The column's name.
        agg: The aggregation.
        operand: The input column, or None to aggregate the facts themselves.
        window: The window's length, or None for the whole history.
    """

    name: str
    agg: Agg
    operand: str | None
    window: Duration | None


@dataclass(frozen=True)
class AggregationJob:
    """The aggregations to compute from one set of fact files."""

    store: Store
    files: Sequence[SlotFile]
    operand_schema: pa.Schema
    requests: Sequence[AggregationRequest]
    zone: str
    has_retractions: bool
    is_forward: bool
    """True for labels: windows start at the example's time, and include the facts as they are known now."""
    projection: Projection | None = None
    """Computes the operands that the files do not store."""

    def get_earliest_fact_time(self, example_time_us: int) -> int:
        """Return a lower bound, in microseconds, on the facts that an example at `example_time_us` can use.

        The bound has a margin of two days for clock changes.
        """
        windows = [request.window for request in self.requests]
        if self.is_forward or None in windows:
            return example_time_us if self.is_forward else -MAX_TIME_US
        return example_time_us - max(window.seconds + 2 * 86_400 for window in windows if window) * 1_000_000


def read_bucket(
    job: AggregationJob, slots: range, users: pa.Array, first_example_us: int
) -> tuple[pa.Table, ValueArray, ValueArray]:
    """Read the facts in `slots`, and encode their users and the examples' users as integers.

    Args:
        job: The files and columns to read.
        slots: The bucket's slots.
        users: The user of each example.
        first_example_us: The time of the earliest example, in microseconds since the epoch.

    Returns:
        The facts; each fact's user code, which may be -1 if no example needs the fact; and each example's user code.
    """
    columns = [USER, *_TIMESTAMP_COLUMNS, *job.operand_schema.names, *([ID] if job.has_retractions else [])]
    stored_columns = list(dict.fromkeys([*columns, *(job.projection.input_names if job.projection else ())]))
    since_us = job.get_earliest_fact_time(first_example_us)
    tables = read_slots(job.store, job.files, slots, since_us, stored_columns)
    chunks = [chunk for table in tables for chunk in table[USER].chunks]
    # Assigning codes in file order keeps the facts of a single batch sorted.
    dictionary_users = pa.chunked_array([chunk.dictionary for chunk in chunks], pa.string())
    has_example = pc.is_in(dictionary_users, users)
    # Dropping the facts of users with no example costs a copy, which pays off only if they are the majority.
    encoded_users = pc.unique(
        dictionary_users
        if 2 * (pc.sum(has_example).as_py() or 0) > len(dictionary_users)
        else dictionary_users.filter(has_example)
    )
    user_codes = to_numpy(pc.index_in(dictionary_users, encoded_users), np.int32, -1)
    offsets = np.cumsum([0, *(len(chunk.dictionary) for chunk in chunks)])
    fact_user_codes = [
        user_codes[offset:][to_numpy(chunk.indices, np.int32)]
        for offset, chunk in zip(offsets, chunks, strict=False)
    ]
    example_user_codes = to_numpy(pc.index_in(users, encoded_users), np.int32, len(encoded_users))

    column_types = {
        **dict.fromkeys(_TIMESTAMP_COLUMNS, pa.int64()),
        ID: pa.int64(),
        **{field.name: field.type for field in job.operand_schema},
    }
    if job.projection:
        tables = list(_append_projection(tables, job.projection))
    tables = [table.select([name for name in table.column_names if name in column_types]) for table in tables]
    cast_tables = [
        table.cast(pa.schema((name, column_types[name]) for name in table.column_names), safe=False)
        for table in tables
    ]
    empty_table = pa.Table.from_batches([], job.operand_schema.append(pa.field(TIME, pa.int64())))
    facts = pa.concat_tables([empty_table, *cast_tables], promote_options="default")
    return facts, np.concatenate([np.empty(0, np.int32), *fact_user_codes]), example_user_codes


def build_timeline(
    facts: pa.Table, user_codes: ValueArray, example_times: MicrosArray, is_forward: bool
) -> tuple[pa.Table, Timeline]:
    """Drop the facts that no example can use, and sort the rest into a timeline.

    Args:
        facts: The facts and retraction records, from `read_bucket`.
        user_codes: Each fact's user code, or -1 to drop the fact.
        example_times: The examples' times in microseconds, which the sort keys must also cover.
        is_forward: Whether to use the facts as they are known now, as labels do.

    Returns:
        The facts in timeline order, and the timeline.
    """
    times, is_included = _get_micros_column(facts, TIME, 0), user_codes >= 0
    is_irregular, visible_from, visible_until = np.zeros(len(times), bool), times, times
    if {KNOWN_AT, ARRIVED_AT, RETRACTED_AT, VISIBLE_UNTIL} & set(facts.column_names):
        visible_from = np.maximum(times, get_known_times(facts))
        visible_until = _get_micros_column(facts, VISIBLE_UNTIL, MAX_TIME_US)
        if RETRACTED_AT in facts.column_names:
            retractions = facts.select([ID, RETRACTED_AT]).drop_null()
            retracted_at = retractions[RETRACTED_AT].take(
                pc.index_in(facts[ID], retractions[ID].combine_chunks())
            )
            visible_until = np.minimum(visible_until, to_numpy(retracted_at, np.int64, MAX_TIME_US))
            is_included &= to_numpy(facts[RETRACTED_AT].is_null(), np.bool_)
        if is_forward:
            is_included &= visible_until == MAX_TIME_US
        else:
            is_irregular = (visible_from > times) | (visible_until < MAX_TIME_US)
    encoder = SortKeyEncoder.from_times(int(user_codes.max(initial=0)) + 2, times, example_times)
    sort_keys = encoder.encode_keys(user_codes, times)
    if is_included.all() and not is_irregular.any() and not is_unsorted(sort_keys):
        return facts, Timeline(encoder, sort_keys, times, len(sort_keys), sort_keys[:0], sort_keys[:0])
    on_time_rows, irregular_rows = (
        _sort_rows(np.flatnonzero(is_included & mask), sort_keys) for mask in (~is_irregular, is_irregular)
    )
    rows = np.concatenate([on_time_rows, irregular_rows])
    visibility_keys = (
        encoder.encode_keys(user_codes[irregular_rows], bound[irregular_rows])
        for bound in (visible_from, visible_until)
    )
    return facts.take(from_numpy(rows)), Timeline(
        encoder, sort_keys[rows], times[rows], len(on_time_rows), *visibility_keys
    )


def get_known_times(facts: pa.Table) -> MicrosArray:
    """Return when each fact became known, in microseconds: its `known_at` or else its time, or a later arrival."""
    declared_times = _get_micros_column(facts, KNOWN_AT, -MAX_TIME_US)
    return np.maximum(
        np.where(declared_times > -MAX_TIME_US, declared_times, _get_micros_column(facts, TIME, 0)),
        _get_micros_column(facts, ARRIVED_AT, -MAX_TIME_US),
    )


def _append_projection(tables: Sequence[pa.Table], projection: Projection) -> Iterator[pa.Table]:
    """Yield the rows of `tables` in order, with the columns of `projection`."""
    for _, similar_tables in groupby(tables, lambda table: table.schema):
        rows = pa.concat_tables(similar_tables)
        results = projection.evaluate(rows)
        yield pa.Table.from_arrays(rows.columns + results.columns, rows.column_names + results.column_names)


def _sort_rows(rows: IndexArray, sort_keys: SortKeyArray) -> IndexArray:
    # NumPy's stable sort merges sorted runs, and each batch is one run.
    return rows[np.argsort(sort_keys[rows], kind="stable")]


def _get_micros_column(facts: pa.Table, name: str, default: int) -> MicrosArray:
    if name not in facts.column_names:
        return np.full(len(facts), default)
    return to_numpy(facts[name], np.int64, default)

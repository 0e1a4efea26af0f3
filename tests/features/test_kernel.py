"""Tests of the kernel against a naive reference implementation, on files written without a JVM."""

import math
import statistics
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory
from typing import get_args
from unittest.mock import patch
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stratagem.facts.batches import (
    ARRIVED_AT,
    ID,
    KNOWN_AT,
    RETRACTED_AT,
    SLOT,
    SLOT_COUNT,
    TIME,
    USER,
)
from stratagem.features.bucket import AggregationJob, AggregationRequest
from stratagem.features.kernel import compute_aggregations
from stratagem.features.ranges import reduce_ranges, update_ranges
from stratagem.spec.measure import Agg
from stratagem.spec.time import Duration
from stratagem.storage.batches import SlotFile
from stratagem.storage.store import Store

ZONE = "Europe/London"
DST_END = datetime(2011, 10, 30, 1, tzinfo=UTC)
WINDOWS = [None, Duration(1, "h"), Duration(1, "d")]


@dataclass(frozen=True)
class Fact:
    user: str
    time: datetime
    value: object
    known_at: datetime | None = None
    arrived_at: datetime | None = None
    retracted_at: datetime | None = None


instants = st.builds(
    lambda day, step: DST_END + timedelta(days=day, minutes=30 * step),
    st.integers(-1, 1),
    st.integers(-3, 3),
)
users = st.sampled_from("abc")
optional_instants = st.one_of(st.none(), st.none(), instants)
examples = st.lists(st.tuples(users, instants), min_size=1, max_size=12)


def generate_histories(values):
    return st.lists(
        st.builds(
            Fact, users, instants, st.none() | values, optional_instants, optional_instants, optional_instants
        ),
        max_size=25,
    )


numbers = st.sampled_from([0.0, 0.01, 2.5, -3.0, 7.0, 1e9, 1e9 + 1])


def shift_time(time, window, sign):
    shift = sign * timedelta(seconds=window.seconds)
    if not window.days:
        return time + shift
    local_time = time.astimezone(ZoneInfo(ZONE))
    # In a repeated hour, choose the instant that has the original UTC offset.
    candidates = [(local_time + shift).replace(fold=fold) for fold in (0, 1)]
    return next(
        (candidate for candidate in candidates if candidate.utcoffset() == local_time.utcoffset()),
        candidates[0],
    ).astimezone(UTC)


def compute_expected(facts, user, cutoff, agg, window, is_forward=False):
    """Return the aggregate for one example, by filtering the facts one at a time."""
    rows = [fact for fact in facts if fact.user == user and fact.value is not None]
    if is_forward:
        rows = [
            fact
            for fact in rows
            if not fact.retracted_at and cutoff <= fact.time < shift_time(cutoff, window, 1)
        ]
    else:
        rows = [
            fact
            for fact in rows
            if all(time < cutoff for time in (fact.time, fact.known_at, fact.arrived_at) if time)
        ]
        rows = [fact for fact in rows if not (fact.retracted_at and fact.retracted_at < cutoff)]
        rows = [fact for fact in rows if not window or shift_time(cutoff, window, -1) <= fact.time]
    values = [fact.value for fact in rows]

    def select_value(select_time):
        tied = [fact for fact in rows if fact.time == select_time(other.time for other in rows)]
        return max(
            (max(filter(None, [fact.known_at or fact.time, fact.arrived_at])), fact.value) for fact in tied
        )[1]

    if not rows:
        return {"count": 0, "count_distinct": 0, "sum": 0, "any": False, "none": True}.get(agg)
    return {
        "count": lambda: len(values),
        "count_distinct": lambda: len(set(values)),
        "sum": lambda: math.fsum(values),
        "mean": lambda: statistics.fmean(values),
        "std": lambda: statistics.stdev(values) if len(values) > 1 else None,
        "min": lambda: min(values),
        "max": lambda: max(values),
        "any": lambda: any(values),
        "none": lambda: not any(values),
        "first": lambda: select_value(min),
        "last": lambda: select_value(max),
        "days_since_first": lambda: abs(cutoff - min(fact.time for fact in rows)) / timedelta(1),
        "days_since_last": lambda: abs(cutoff - max(fact.time for fact in rows)) / timedelta(1),
    }[agg]()


def run_kernel(facts, examples, requests, value_type, is_forward=False):
    """Run the kernel on `facts`, spread over two files with the retraction records in a third."""
    timestamp_type = pa.timestamp("us", "UTC")
    schema = pa.schema(
        {USER: pa.string(), SLOT: pa.int32(), ID: pa.int64(), "value": value_type}
        | dict.fromkeys([TIME, KNOWN_AT, ARRIVED_AT, RETRACTED_AT], timestamp_type)
    )
    base_rows = [{USER: fact.user, SLOT: 0, ID: index, TIME: fact.time} for index, fact in enumerate(facts)]
    rows = [
        row | {"value": fact.value, KNOWN_AT: fact.known_at, ARRIVED_AT: fact.arrived_at}
        for row, fact in zip(base_rows, facts, strict=True)
    ]
    retractions = [
        row | {RETRACTED_AT: fact.retracted_at}
        for row, fact in zip(base_rows, facts, strict=True)
        if fact.retracted_at
    ]
    with TemporaryDirectory() as root:
        files = []
        for index, file_rows in enumerate(filter(None, [rows[::2], rows[1::2], retractions])):
            table = pa.Table.from_pylist(file_rows, schema)
            non_null_columns = [name for name in schema.names if table[name].null_count < len(table)]
            pq.write_table(table.select(non_null_columns), f"{root}/{index}", row_group_size=5)
            files.append(SlotFile(path=str(index), first=0, last=0, rows=len(file_rows)))
        job = AggregationJob(
            Store(root),
            files,
            pa.schema({"value": value_type}),
            requests,
            ZONE,
            bool(retractions),
            is_forward,
        )
        example_users, example_times = zip(*examples, strict=True)
        results = compute_aggregations(
            job, range(SLOT_COUNT), pa.array(example_users), pa.array(example_times, timestamp_type)
        )
    return {name: values.to_pylist() for name, values in results.items()}


def build_requests(aggs, windows):
    return [AggregationRequest(f"{agg} {window}", agg, "value", window) for agg in aggs for window in windows]


def to_approx(values):
    return [
        pytest.approx(value, rel=1e-9, abs=1e-6) if isinstance(value, float) else value for value in values
    ]


def assert_matches_oracle(facts, examples, requests, value_type, is_forward=False):
    actual = run_kernel(facts, examples, requests, value_type, is_forward)
    for request in requests:
        expected = [
            compute_expected(facts, user, cutoff, request.agg, request.window, is_forward)
            for user, cutoff in examples
        ]
        assert actual[request.name] == to_approx(expected), request.name


@settings(max_examples=300)
@given(generate_histories(numbers), examples)
def test_every_aggregation_agrees_with_the_oracle_over_late_and_corrected_rows(facts, examples):
    assert_matches_oracle(facts, examples, build_requests(get_args(Agg), WINDOWS), pa.float64())


@given(generate_histories(numbers), examples)
def test_complex_sort_keys_agree_with_the_oracle(facts, examples):
    with patch("stratagem.features.sort_keys._MAX_KEY_BITS", 0):
        assert_matches_oracle(facts, examples, build_requests(get_args(Agg), WINDOWS), pa.float64())


@given(generate_histories(st.sampled_from(["x", "y", "é"])), examples)
def test_string_aggregations_agree_with_the_oracle(facts, examples):
    aggs = ["count", "count_distinct", "min", "max", "first", "last", "any"]
    assert_matches_oracle(facts, examples, build_requests(aggs, WINDOWS), pa.string())


@given(generate_histories(st.sampled_from([2**62 + 1, 2**62, -5])), examples)
def test_large_integers_are_selected_exactly(facts, examples):
    for request in build_requests(["min", "max", "last"], [None]):
        expected = [compute_expected(facts, user, cutoff, request.agg, None) for user, cutoff in examples]
        assert run_kernel(facts, examples, [request], pa.int64())[request.name] == expected


@given(generate_histories(numbers), examples)
def test_forward_windows_use_the_facts_as_known_now(facts, examples):
    assert_matches_oracle(
        facts, examples, build_requests(get_args(Agg), WINDOWS[1:]), pa.float64(), is_forward=True
    )


@given(generate_histories(numbers), generate_histories(numbers), users, instants)
def test_nothing_that_arrives_after_a_time_changes_a_feature_at_it(earlier_facts, later_facts, user, cutoff):
    requests = build_requests(get_args(Agg), WINDOWS)
    corrected = [Fact(**vars(fact) | {"retracted_at": fact.retracted_at or cutoff}) for fact in earlier_facts]
    arriving = [
        Fact(**vars(fact) | {"arrived_at": max(cutoff, fact.arrived_at or cutoff)}) for fact in later_facts
    ]
    expected = run_kernel(earlier_facts, [(user, cutoff)], requests, pa.float64())
    actual = run_kernel(corrected + arriving, [(user, cutoff)], requests, pa.float64())
    for name, values in expected.items():
        assert actual[name] == to_approx(values), name


def test_huge_and_infinite_values_affect_only_their_own_windows():
    old, recent, now = (DST_END + timedelta(days=days) for days in (10, 19.5, 20))
    facts = [
        Fact("a", old, 1e18),
        Fact("b", old, math.inf),
        *(Fact(user, recent, 0.01) for user in "abc" * 700),
    ]
    requests = build_requests(["sum"], [None, Duration(1, "d")])
    actual = run_kernel(facts, [(user, now) for user in "abc"], requests, pa.float64())
    assert actual["sum None"] == pytest.approx([1e18, math.inf, 7.0], rel=1e-12)
    assert actual["sum 1d"] == pytest.approx([7.0] * 3, rel=1e-12)


@given(st.integers(1, 40_000), st.integers(0, 99), st.sampled_from([(np.add, 0), (np.maximum, -1)]))
def test_long_ranges_reduce_as_slices_do(size, seed, operation):
    combine, identity = operation
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 10**6, size)
    starts, stops = np.sort(np.vstack([rng.integers(0, size + 1, (30, 2)), [0, size], [size, size]])).T
    expected = [
        combine.reduce(values[start:stop], initial=identity)
        for start, stop in zip(starts, stops, strict=True)
    ]
    assert reduce_ranges(combine, values, starts, stops, identity).tolist() == expected

    actual_updates, expected_updates = np.full(size, identity), np.full(size, identity)
    weights = rng.integers(0, 100, len(starts))
    update_ranges(combine, weights, starts, stops, actual_updates, identity)
    for weight, start, stop in zip(weights, starts, stops, strict=True):
        expected_updates[start:stop] = combine(expected_updates[start:stop], weight)
    assert (actual_updates == expected_updates).all()


@given(generate_histories(numbers), examples, st.integers(0, 9), st.booleans())
def test_skipping_old_row_groups_loses_no_fact_in_a_window(facts, examples, days, is_forward):
    ordered = sorted(facts, key=lambda fact: fact.time)
    later = [(user, cutoff + timedelta(days=days)) for user, cutoff in examples]
    assert_matches_oracle(
        ordered,
        later,
        build_requests(["count", "sum"], [Duration(1, "h"), Duration(5, "d")]),
        pa.float64(),
        is_forward,
    )

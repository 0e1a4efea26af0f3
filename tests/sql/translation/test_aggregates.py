"""Aggregate and window functions, compared with real Spark."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import product

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratagem.errors import UnsupportedByEngineError
from stratagem.sql import functions as F
from tests.sql.translation.differential import draw_tables, few_examples
from tests.sql.translation.query_differential import assert_both_fail, assert_same_results

# Sums of quarters are exact in any order, so results can be compared beyond a rounding error.
QUARTERS = st.integers(-400, 400).map(lambda count: count / 4)
COLUMNS = {
    "i": pa.int32(),
    "y": pa.int8(),
    "b": pa.bool_(),
    "s": pa.string(),
    "d": pa.decimal128(10, 2),
    "w": (
        pa.decimal128(30, 12),
        st.decimals(-(10**15), 10**15, places=12),
        [None, Decimal("1E-12"), Decimal(0)],
    ),
    "x": (
        pa.float64(),
        QUARTERS,
        [None, None, 0.0, 1.5, float("nan"), 2.0, float("inf"), 7.25, float("-inf")],
    ),
    "f": (pa.float32(), QUARTERS, [None, 0.5, 2.0]),
    "n": (pa.int32(), st.integers(0, 9), [None, 0, 1, 2, 5]),
    "t": pa.timestamp("us", "UTC"),
}


def add_keys(rows, group_size):
    """Return `rows` with a unique `id`, and a group `g`. The first groups have one row each."""
    groups = [index if index < 20 else 20 + index // group_size for index in range(len(rows))]
    return rows.append_column("id", pa.arange(0, len(rows))).append_column("g", pa.array(groups))


def format_items(expressions):
    return ", ".join(f"{sql} AS `{sql}`" for sql in expressions)


def expand_calls(templates, columns):
    return [template.format(column) for template, column in product(templates, columns)]


AGGREGATES = [
    "count(*)",
    *expand_calls(["count({})", "count(DISTINCT {})", "min({})", "max({})"], "ibsdxt"),
    *expand_calls(["sum({})", "avg({})"], [*"iydwxf", "NULL", "string(n)"]),
    *expand_calls(["mean({})", "sum(DISTINCT {})", "avg(DISTINCT {})", "median({})"], "ndx"),
    *expand_calls(["variance({})", "var_samp({})", "var_pop({})", "std({})", "stddev({})"], "nx"),
    *expand_calls(
        ["stddev_samp({})", "stddev_pop({})", "percentile({}, 0.25)", "percentile({}, array(0, 1))"], "dx"
    ),
    *expand_calls(["count_if({})", "bool_or({})", "any({})", "some({})", "bool_and({})", "every({})"], "b"),
    *expand_calls(["bit_and({})", "bit_or({})", "bit_xor({})"], "iy"),
    *expand_calls(
        ["min({})", "max({})"], ["named_struct('n', n, 's', s)", "array(n, i)", "if(b, array(n), NULL)"]
    ),
    *expand_calls(["min_by(s, {})", "max_by(s, {})"], ["if(b, id, NULL)", "named_struct('n', n, 'id', id)"]),
    *expand_calls(
        ["sort_array(collect_list({}))", "sort_array(collect_set({}))", "size(array_agg({}))"], "nsx"
    ),
    "count(DISTINCT n, b)",
    "count(n, b)",
    "count(*) FILTER (WHERE b)",
    "count(DISTINCT n) FILTER (WHERE b)",
    "sum(4 / n) FILTER (WHERE n != 0)",
    "max_by(s, id) FILTER (WHERE b)",
    "percentile(n, 0.5) FILTER (WHERE b)",
    "sort_array(collect_list(s) FILTER (WHERE b))",
]


@few_examples
@given(rows=draw_tables(**COLUMNS))
def test_aggregates_agree_with_spark(engines, rows):
    # Spark plans several DISTINCT aggregates by repeating each row for each of them, with every column.
    groups = [[sql for sql in AGGREGATES if ("DISTINCT" in sql) == flag] for flag in (True, False)]
    queries = [f"SELECT g, {format_items(group)} FROM events GROUP BY g" for group in groups]
    assert_same_results(engines, queries, {"events": add_keys(rows, 3)}, digits=10)


def test_aggregates_of_no_rows_agree_with_spark(engines):
    types = {name: column[0] if isinstance(column, tuple) else column for name, column in COLUMNS.items()}
    rows = add_keys(pa.table({name: pa.nulls(1, arrow_type) for name, arrow_type in types.items()}), 1)
    items = format_items(sql for sql in AGGREGATES if "DISTINCT" not in sql)
    assert_same_results(engines, [f"SELECT {items} FROM events WHERE id < 0"], {"events": rows})


def test_decimal_averages_round_ties_as_spark_does(engines):
    # An odd number of hundredths over 32 or 160 rows ends in a 5 just beyond the result's scale.
    values = [
        (group, Decimal(group * 7919) / 100 if index == 0 else Decimal(0))
        for group in range(-60, 60)
        for index in range(32 if group % 4 == 1 else 160)
    ]
    rows = pa.table({"g": [group for group, _ in values], "d": [value for _, value in values]})
    types = ["decimal(7,2)", "decimal(11,2)", "decimal(12,2)", "decimal(30,2)", "decimal(36,2)"]
    averages = [f"avg(CAST(d AS {name}))" for name in types]
    queries = [
        f"SELECT g, {format_items(averages)} FROM events GROUP BY g",
        f"SELECT DISTINCT g, {format_items(f'{sql} OVER (PARTITION BY g)' for sql in averages)} FROM events",
    ]
    assert_same_results(engines, queries, {"events": rows})


def test_negative_zero_is_grouped_as_on_spark(engines):
    rows = pa.table({"x": [-0.0, 0.0, float("nan"), float("nan"), None]})
    queries = [
        "SELECT x, count(*) FROM events GROUP BY x",
        "SELECT DISTINCT x FROM events",
        "SELECT count(DISTINCT x) AS n, sort_array(collect_set(x)) AS items FROM events",
        "SELECT x, count(*) OVER (PARTITION BY x) AS n, rank() OVER (ORDER BY x) AS r FROM events",
    ]
    assert_same_results(engines, queries, {"events": rows})


def test_overflowing_aggregates_fail_on_both_engines(engines):
    rows = pa.table({"i": [2**62] * 2, "d": pa.array([Decimal(6 * 10**37)] * 2, pa.decimal128(38, 0))})
    queries = [f"SELECT {sql} AS total FROM events" for sql in ("sum(i)", "sum(d)", "avg(d)")]
    assert_both_fail(engines, queries, {"events": rows})


FRAMES = [
    "ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    "rows 1 preceding",
]
WINDOW_CALLS = [
    *(f"{sql} OVER tied" for sql in ("rank()", "dense_rank()", "percent_rank()", "cume_dist()", "sum(i)")),
    *(f"{sql} OVER by_id" for sql in ("row_number()", "ntile(4)", "collect_list(s)", "nth_value(n, 2)")),
    *expand_calls(
        ["lag({}) OVER by_id", "lead({}) OVER by_id"], ["s", "s, 0", "n, -2", "d, 2, 0", "n, 1, i"]
    ),
    *expand_calls(
        ["{} IGNORE NULLS OVER by_id"], ["lag(n)", "lead(n, 2, -1)", "lag(n, 0)", "nth_value(n, 2)"]
    ),
    *(
        f"{sql} OVER (PARTITION BY g ORDER BY id {frame})"
        for sql, frame in product(
            [
                "first_value(n)",
                "last_value(n) IGNORE NULLS",
                "first(n, true)",
                "last(n) RESPECT NULLS",
                "count(*)",
                "sum(d)",
                "avg(w)",
                "max(s)",
                "stddev(n)",
                "max_by(s, id)",
                "any(b)",
            ],
            FRAMES,
        )
    ),
    "median(n) OVER (PARTITION BY g)",
    "count(*) FILTER (WHERE b) OVER (PARTITION BY g)",
    "rank() OVER (PARTITION BY g ORDER BY x DESC, s NULLS LAST)",
    "rank() OVER (PARTITION BY g ORDER BY named_struct('n', n, 'b', b) DESC)",
    "sum(id) OVER (PARTITION BY g ORDER BY n RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING)",
    "sum(id) OVER (PARTITION BY g ORDER BY n DESC RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)",
    "sum(id) OVER (PARTITION BY g ORDER BY n RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
]


@few_examples
@given(rows=draw_tables(**COLUMNS))
def test_window_functions_agree_with_spark(engines, rows):
    query = (
        f"SELECT id, {format_items(WINDOW_CALLS)} FROM events "
        "WINDOW by_id AS (PARTITION BY g ORDER BY id), tied AS (PARTITION BY g ORDER BY n)"
    )
    assert_same_results(engines, [query], {"events": add_keys(rows, 7)}, digits=10)


@pytest.mark.parametrize(("timezone", "interval"), [("UTC", "1 DAY"), ("Europe/London", "'2' HOURS")])
def test_time_frames_agree_with_spark(engines, timezone, interval):
    times = [None, *(datetime(2024, 10, 25) + timedelta(minutes=40 * index) for index in range(120))]
    days = [None, *(date(2024, 3, 1) + timedelta(index**2 // 90) for index in range(120))]
    rows = pa.table({"t": pa.array(times, pa.timestamp("us", "UTC")), "local_time": times, "d": days})
    offsets = [
        ("t", f"INTERVAL {interval}"),
        ("local_time", "INTERVAL 1 DAY"),
        ("d", "3"),
        ("d", "INTERVAL 2 DAYS"),
    ]
    items = format_items(
        f"count(*) OVER (ORDER BY {key} RANGE BETWEEN {offset} PRECEDING AND CURRENT ROW)"
        for key, offset in offsets
    )
    with engines.local.use_timezone(timezone), engines.spark.use_timezone(timezone):
        assert_same_results(engines, [f"SELECT t, {items} FROM events"], {"events": rows})


@pytest.mark.parametrize(
    "sql",
    [
        "count(*) OVER (ORDER BY t RANGE INTERVAL 1 DAY PRECEDING)",
        "count(DISTINCT t) OVER ()",
        "count(*) OVER (ORDER BY t ROWS BETWEEN 1 FOLLOWING AND 1 PRECEDING)",
        "count(*) OVER undefined",
        "first(t) OVER ()",
        "max(t) IGNORE NULLS OVER ()",
        "rank() OVER (ORDER BY t ROWS 1 PRECEDING)",
    ],
)
def test_window_that_may_differ_is_left_to_spark(local_engine, sql):
    with local_engine.use_timezone("Europe/London"):
        table = local_engine.create_table(pa.table({"t": pa.nulls(1, pa.timestamp("us", "UTC"))}))
        with pytest.raises(UnsupportedByEngineError):
            table.select(F.expr(sql))

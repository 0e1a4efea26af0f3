"""Expressions for which a plain transpile to DuckDB gives another answer than Spark."""

from datetime import UTC, date, datetime
from math import nan

import pyarrow as pa
import pytest

from stratagem.errors import InputError
from stratagem.sql import functions as F

ROWS = pa.table(
    {
        "d": [date(2024, 3, 31)],
        "ts": [datetime(2024, 3, 31, 12, 0, 0, 500_000, UTC)],
        "s": ["banana"],
        "i": pa.array([2**31 - 1], pa.int32()),
        "items": [["first", "second"]],
    }
)
EXPECTED_VALUES = {
    "int(2.7)": 2,
    "weekday(d)": 6,
    "dayofweek(d)": 1,
    "cast(ts AS double)": 1711886400.5,
    "string(1e7)": "1.0E7",
    "string(ts)": "2024-03-31 12:00:00.5",
    "regexp_replace(s, '(a)', '<$1>')": "b<a>n<a>n<a>",
    "ln(0)": None,
    "sqrt(-1)": nan,
    "items[0]": "first",
    "'007' > 5": True,
    "concat('a', NULL)": None,
}


def test_values_are_sparks(engine):
    [row] = engine.create_table(ROWS).select(*map(F.expr, EXPECTED_VALUES)).collect()
    assert list(map(repr, row)) == list(map(repr, EXPECTED_VALUES.values()))


@pytest.mark.parametrize("sql", ["i / 0", "i % 0", "i + 1"])
def test_division_by_zero_and_overflow_are_errors(engine, sql):
    with pytest.raises(InputError, match="fails on the data"):
        engine.create_table(ROWS).select(F.expr(sql)).collect()

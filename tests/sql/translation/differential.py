"""Compares the local engine with real Spark: the type, each row's value, and which rows raise an error."""

import re
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column as SparkColumn

from stratagem.engine.local.engine import LocalEngine
from stratagem.engine.spark.engine import SparkEngine
from stratagem.engine.spark.types import from_spark_schema
from stratagem.errors import InputError
from stratagem.sql import functions as F
from stratagem.sql.types import DataType
from stratagem.storage.store import Store

MAX_FAILING_ROWS = 8
"""How many of the distinct rows on which Spark raises an error are each tried on the local engine."""
MAX_REPORTED_ROWS = 3
ERROR = "<an error>"

# A Spark job costs the same for one row as for hundreds, so a test draws few, large tables.
few_examples = settings(max_examples=2, phases=[Phase.generate])


def _with_edges(strategy, *edge_values):
    return strategy, [None, *edge_values]


def _build_integer_values(bit_count):
    limit = 2 ** (bit_count - 1)
    return _with_edges(st.integers(-limit, limit - 1) | st.integers(-20, 20), 0, 1, -1, 7, -limit, limit - 1)


_FLOAT_EDGES = (0.0, -0.0, 0.5, -2.5, 2.7, 1e7, 1e-4, float("nan"), float("inf"), float("-inf"))
# As UTC instants and as local times, these surround the clock changes of 2024 in Europe/London.
_TIME_EDGES = [
    datetime(1970, 1, 1),
    datetime(1969, 12, 31, 23, 59, 59, 500_000),
    datetime(2024, 2, 29, 23, 30),
    *(datetime(2024, *day, hour, 30) for day in ((3, 30), (3, 31), (10, 26), (10, 27)) for hour in (0, 1, 2)),
]
_TIMES = st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1))
VALUES = {
    pa.bool_(): _with_edges(st.booleans(), True, False),
    pa.int8(): _build_integer_values(8),
    pa.int16(): _build_integer_values(16),
    pa.int32(): _build_integer_values(32),
    pa.int64(): _build_integer_values(64),
    pa.float32(): _with_edges(st.floats(width=32), *_FLOAT_EDGES),
    pa.float64(): _with_edges(st.floats() | st.floats(-100, 100), *_FLOAT_EDGES),
    pa.decimal128(10, 2): _with_edges(st.decimals(-(10**7), 10**7, places=2), Decimal(0), Decimal("-2.50")),
    pa.string(): _with_edges(
        st.text(max_size=8) | st.text("ab1 .-", max_size=6),
        "",
        " ",
        "007",
        "-1.5",
        "a\n",
        " Straße ",
        "İ😀",
        "日本",
    ),
    pa.binary(): _with_edges(st.binary(max_size=40), b""),
    pa.date32(): _with_edges(
        st.dates(date(1900, 1, 1), date(2100, 1, 1)), date(2024, 3, 31), date(2024, 2, 29)
    ),
    pa.timestamp("us", "UTC"): _with_edges(_TIMES, *_TIME_EDGES),
    pa.timestamp("us"): _with_edges(_TIMES, *_TIME_EDGES),
}
"""For each type, a strategy and the edge values that every table includes."""

NUMBERS = {"i": pa.int32(), "l": pa.int64(), "f": pa.float32(), "d": pa.float64(), "m": pa.decimal128(10, 2)}


def with_decimals(precision, scale):
    """Return a decimal column for `draw_tables`, with values of every magnitude."""
    limit = 10**precision - 1
    unscaled = st.integers(-limit, limit) | st.integers(
        -min(limit, 10**scale * 100), min(limit, 10**scale * 100)
    )

    def to_decimal(digits):
        return Decimal(f"{digits}e-{scale}")

    edges = map(to_decimal, [0, 1, -5, limit, -limit, min(limit, 25 * 10**scale // 10)])
    return pa.decimal128(precision, scale), unscaled.map(to_decimal), [None, *edges]


@st.composite
def draw_tables(draw, row_count=60, **columns):
    """Draw an Arrow table. A column is given as a type in `VALUES`, or as (type, strategy, edge values)."""
    arrays = {}
    for name, column in columns.items():
        arrow_type, strategy, edge_values = column if isinstance(column, tuple) else (column, *VALUES[column])
        values = st.lists(strategy | st.sampled_from(edge_values), min_size=row_count, max_size=row_count)
        # Hypothesis starts with its simplest example, so the edge values are also paired in a fixed way.
        paired = [
            edge_values[(index + len(arrays) * (index // 16)) % len(edge_values)] for index in range(256)
        ]
        arrays[name] = pa.array(paired + draw(values), arrow_type)
    return pa.table(arrays)


@dataclass
class SparkResult:
    type: DataType
    values: list
    """For each row, its value or `ERROR`."""


class EnginePair:
    def __init__(self, local, spark):
        self.local, self.spark = local, spark

    def assert_same(self, expressions, rows, timezone="UTC", digits=17, *, may_be_refused=False):
        """Assert that each of `expressions` agrees with Spark on the Arrow table `rows`, and report all that do not.

        Args:
            digits: The significant digits in which floating-point results must agree.
            may_be_refused: Whether the local engine may refuse to translate an expression. Those that it
                does translate must still be valid on Spark, and agree.
        """
        mismatches, translated = [], []
        rows = rows.append_column("_row", pa.arange(0, len(rows)))
        with self.local.use_timezone(timezone):
            table = self.local.create_table(rows)
            for sql in dict.fromkeys(expressions):
                try:
                    table.select(F.expr(sql))
                except InputError as error:
                    mismatches += [] if may_be_refused else [f"`{sql}` is refused: {error}"]
                else:
                    translated.append(sql)
            results = self.evaluate_on_spark(translated, rows, timezone)
            for sql, expected in zip(translated, results, strict=True):
                try:
                    problems = self._find_mismatches(sql, rows, expected, digits)
                except duckdb.Error as error:
                    problems = [f"DuckDB raises {str(error)[:300]}"]
                mismatches += [f"`{sql}`: {problem}" for problem in problems]
        if mismatches:
            pytest.fail("\n".join(mismatches), pytrace=False)

    def evaluate_on_spark(self, expressions, rows, timezone):
        """Return a `SparkResult` for each of `expressions`, or the error with which Spark refuses it."""
        with self.spark.use_timezone(timezone):
            return _evaluate_on_spark(self.spark.create_table(rows).frame, expressions) if expressions else []

    def _find_mismatches(self, sql, rows, expected, digits):
        """Return a description of each of the first differences from the Spark result `expected`."""
        if not isinstance(expected, SparkResult):
            return [f"Spark refuses it: {str(expected)[:200]}"]
        if (actual_type := self.local.create_table(rows).select(F.expr(sql)).schema[0].type) != expected.type:
            return [f"the type is {actual_type}, and on Spark {expected.type}"]
        used = rows.select([name for name in rows.column_names if _is_mentioned(name, sql)])
        actual = {}
        if valid_indexes := [index for index, value in enumerate(expected.values) if value != ERROR]:
            actual = self._evaluate_locally(sql, rows, valid_indexes)
        if len(valid_indexes) < len(rows):
            keys = list(map(repr, used.to_pylist())) or [""] * len(rows)
            failing = [*{keys[i]: i for i, value in enumerate(expected.values) if value == ERROR}.values()]
            for index in failing[:: -(-len(failing) // MAX_FAILING_ROWS)]:
                actual |= self._evaluate_locally(sql, rows, [index])
        differences = {}
        for index, value in actual.items():
            if _normalize_value(value, digits) != _normalize_value(expected.values[index], digits):
                row = used.slice(index, 1).to_pylist()
                differences[f"{row} gives {value!r}, and on Spark {expected.values[index]!r}"] = None
                if len(differences) == MAX_REPORTED_ROWS:
                    break
        return list(differences)

    def _evaluate_locally(self, sql, rows, indexes):
        """Return the values by row index, up to the first `ERROR`."""
        try:
            result = self.local.create_table(rows.take(indexes)).select(F.expr(sql), "_row").to_arrow()
        except InputError:
            if not (half := len(indexes) // 2):
                return {indexes[0]: ERROR}
            values = self._evaluate_locally(sql, rows, indexes[:half])
            if ERROR not in values.values():
                values |= self._evaluate_locally(sql, rows, indexes[half:])
            assert ERROR in values.values(), f"`{sql}` fails on several rows together, but on none alone"
            return values
        return dict(zip(indexes, _to_python(result.sort_by("_row")[0]), strict=True))


def _evaluate_on_spark(frame, expressions):
    """Evaluate each expression inside Catalyst's `TryEval`, so that one query reveals which rows fail."""
    jvm = frame.sparkSession._jvm
    try_eval, converter = (
        getattr(jvm, f"org.apache.spark.sql.{name}")
        for name in ("catalyst.expressions.TryEval", "classic.ExpressionUtils")
    )
    parse = frame.sparkSession._jsparkSession.sessionState().sqlParser().parseExpression
    try:
        columns = [
            SparkColumn(converter.column(try_eval(parse(f"named_struct('value', ({sql}\n))")))).alias(
                f"c{index}"
            )
            for index, sql in enumerate(expressions)
        ]
        parts = (f"c{index}{suffix}" for index in range(len(columns)) for suffix in (".value", " IS NULL"))
        named_parts = (f"{part} AS p{index}" for index, part in enumerate(parts))
        result = frame.select(*columns, "_row").selectExpr(*named_parts, "_row")
        fields, arrays = from_spark_schema(result.schema).fields, result.toArrow().sort_by("_row").columns
    except (PySparkException, Py4JJavaError) as error:
        if not (half := len(expressions) // 2):
            return [error]
        return _evaluate_on_spark(frame, expressions[:half]) + _evaluate_on_spark(frame, expressions[half:])
    return [
        SparkResult(
            field.type,
            [
                ERROR if failed else value
                for value, failed in zip(_to_python(values), failures.to_pylist(), strict=True)
            ],
        )
        for field, values, failures in zip(fields[:-1:2], arrays[:-1:2], arrays[1::2], strict=True)
    ]


def _is_mentioned(column_name, sql):
    return re.search(rf"(?<!\w){re.escape(column_name)}(?!\w)", sql, re.IGNORECASE)


def _to_python(array):
    """Return the values of `array`. A time that `datetime` cannot hold becomes its integer value."""
    try:
        return array.to_pylist()
    except OverflowError, ValueError:
        values = []
        for scalar in array:
            try:
                values.append(scalar.as_py())
            except OverflowError, ValueError:
                values.append(scalar.value)
        return values


def _normalize_value(value, digits):
    """Return `value` in a form in which NaN equals NaN, and 0.0 differs from -0.0."""
    match value:
        case float():
            return f"{value:.{digits}g}"
        case list() | tuple():
            return [_normalize_value(item, digits) for item in value]
        case dict():
            return {key: _normalize_value(item, digits) for key, item in value.items()}
    return value


def open_engine_pair(directory):
    with (
        closing(LocalEngine("UTC", directory / "spill")) as local,
        closing(SparkEngine({}, "UTC", Store(str(directory / "store")))) as spark,
    ):
        yield EnginePair(local, spark)

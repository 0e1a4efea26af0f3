"""The local engine's errors, and conditions that DuckDB's optimizer could evaluate differently from Spark."""

import re
from math import nan

import pyarrow as pa
import pytest

from stratagem.errors import InputError
from stratagem.sql import functions as F
from stratagem.storage.store import Store


@pytest.fixture
def table(local_engine):
    return local_engine.create_table(pa.table({"n": pa.array([2**31 - 1], pa.int32()), "s": ["x"]}))


@pytest.mark.parametrize(
    ("sql", "fragment", "explanation"),
    [
        ("1 + (n * 2)", "n * 2", "2147483647 and 2 overflows the type int"),
        ("abs(1 / (n - n))", "1 / (n - n)", "Division by zero"),
        ("s > 5", "s > 5", "The value 'x' of the type string cannot be cast to bigint"),
        ("CAST(n AS decimal(5, 1))", "CAST(n AS DECIMAL(5, 1))", "2147483647"),
        ("n * 1e30BD * 10", "n * 1e30BD", "overflows the type decimal(38,0)"),
    ],
)
def test_data_error_quotes_the_failing_expression(table, sql, fragment, explanation):
    with pytest.raises(InputError, match=f"`{re.escape(fragment)}`.*{re.escape(explanation)}"):
        table.select(F.expr(sql)).collect()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("n >", "The last `>` has no operand"),
        ("(n > 1", "`(` is not closed"),
        ("s = 'x", "quote is not closed"),
        ("n AND true", "An operand is int, not a condition"),
        ("n = true", "compares int with boolean"),
        ("s + s", "Join them with `||`"),
        ("(n > 1) * 2", "An operand is boolean"),
        ("coalese(n, 0)", "did you mean `coalesce`?"),
        ("current_user", "does not support `current_user`"),
        ("user", "does not support `user`"),
        ("current_date", "does not support `current_date`"),
        ("(" * 2000 + "n" + ")" * 2000, "does not support"),
    ],
    ids=lambda text: text[:20],
)
def test_mistake_is_explained_without_spark(table, sql, message):
    with pytest.raises(InputError, match=re.escape(message)):
        table.select(F.expr(sql))


@pytest.mark.parametrize("is_stored", [False, True])
def test_filter_on_a_scan_orders_nan_last(local_engine, tmp_path, is_stored):
    table = local_engine.create_table(pa.table({"x": [-0.0, 1.0, nan, None]}))
    if is_stored:
        store = Store(str(tmp_path))
        table = local_engine.read_table(store, table.write(store, "rows"))
    expected_counts = {
        "x > 5": 1,
        "x >= 0": 3,
        "x < 5": 2,
        "x != 1": 2,
        "x = 0": 1,
        "x IN (0, 7)": 1,
        "x = double('NaN')": 1,
        "NOT x <= 5": 1,
    }
    assert {sql: len(table.where(F.expr(sql)).collect()) for sql in expected_counts} == expected_counts


@pytest.mark.parametrize(
    "condition", ["10 / n > 100", "2147483647 + int(n = 0) < 0", "int(if(n = 0, 'x', '1')) > 1"]
)
def test_filter_protects_the_conditions_after_it(local_engine, condition):
    # There are enough rows for DuckDB to reorder filters by their measured cost.
    table = local_engine.create_range(300_000).select((F.col("id") % 1000).alias("n"))
    is_nonzero = F.expr("string(n * 1.0D) != '0.0'")
    assert table.where(is_nonzero).where(F.expr(condition)).collect() == []
    assert table.where(is_nonzero & F.expr(condition)).collect() == []


def test_overflow_in_a_filter_is_not_optimized_away(table):
    with pytest.raises(InputError, match="overflows"):
        table.where(F.expr("n + 1 > 5")).collect()


def test_long_chain_of_operators_is_translated_in_linear_size(table):
    sql = " + ".join(f"{index} / (n - 2147483646)" for index in range(100))
    assert table.select(F.expr(sql)).collect()[0][0] == sum(range(100))


def test_aggregate_that_can_fail_is_a_valid_operand(table):
    total = "sum(1 / (n - 2147483646) / (n - 2147483646) / (n - 2147483646))"
    expressions = [f"{total} / {total}", f"nullif(2 * {total}, {total})", f"nanvl({total}, {total})"]
    aggregates = [F.expr(sql).alias(f"a{index}") for index, sql in enumerate(expressions)]
    assert tuple(table.aggregate(*aggregates, by=["s"]).collect()[0]) == ("x", 1, 2, 1)

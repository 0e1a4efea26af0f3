"""Compares whole queries on the local engine and on real Spark: column names, types, rows and errors."""

from collections import Counter
from contextlib import contextmanager

import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from stratagem.errors import InputError

# Each query reads a few rows once, so generating code and planning again would take most of its time.
_SPARK_SETTINGS = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.shuffle.partitions": "1",
}


def assert_same_results(engines, queries, tables, digits=17):
    """Assert that each of `queries` runs locally and agrees with Spark on `tables`, and report all that do not.

    Args:
        tables: Arrow tables by name.
        digits: The significant digits in which floating-point results must agree.
    """
    mismatches = []
    for sql, actual, expected in _run_on_both(engines, queries, tables):
        if isinstance(actual, Exception) or isinstance(expected, Exception):
            problems = [f"gives {str(actual)[:250]}, and on Spark {str(expected)[:250]}"]
        else:
            problems = _find_mismatches(actual, expected, digits)
        mismatches += [f"`{sql[:200]}`: {problem}" for problem in problems]
    if mismatches:
        pytest.fail("\n".join(mismatches), pytrace=False)


def assert_both_fail(engines, queries, tables):
    """Assert that each of `queries` is refused, or fails on the data, on both engines."""
    outcomes = {
        sql: (isinstance(actual, InputError), isinstance(expected, Exception))
        for sql, actual, expected in _run_on_both(engines, queries, tables)
    }
    assert {sql: outcome for sql, outcome in outcomes.items() if not all(outcome)} == {}


def _run_on_both(engines, queries, tables):
    local_tables = {name: engines.local.create_table(rows) for name, rows in tables.items()}
    spark_tables = {
        name: engines.spark.wrap_frame(engines.spark.create_table(rows).frame.coalesce(1))
        for name, rows in tables.items()
    }
    with _use_settings(engines.spark.session):
        return [
            (sql, _run(engines.local, sql, local_tables), _run(engines.spark, sql, spark_tables))
            for sql in queries
        ]


@contextmanager
def _use_settings(session):
    original = {key: session.conf.get(key) for key in _SPARK_SETTINGS}
    try:
        for key, value in _SPARK_SETTINGS.items():
            session.conf.set(key, value)
        yield
    finally:
        for key, value in original.items():
            session.conf.set(key, value)


def _run(engine, sql, tables):
    try:
        result = engine.run_query(sql, {name: table for name, table in tables.items() if name in sql})
        names = [f"c{index}" for index in range(len(result.columns))]
        return result.schema, result.with_names(names).collect()
    except (InputError, PySparkException, Py4JJavaError) as error:
        return error


def _find_mismatches(actual, expected, digits):
    (actual_schema, actual_rows), (schema, rows) = actual, expected
    if actual_schema.names != schema.names:
        return [f"the columns are {actual_schema.names}, and on Spark {schema.names}"]
    problems = [
        f"{field.name} is {actual_field.type}, and on Spark {field.type}"
        for actual_field, field in zip(actual_schema, schema, strict=True)
        if actual_field.type != field.type
    ]
    # Each column is first compared beside the leading one, so that a difference names its column.
    for indexes in [*([0, index] for index in range(len(schema.fields))), None]:
        if indexes is None and problems:
            break
        actual_counts, counts = (
            Counter(_format_value([row[i] for i in indexes] if indexes else row, digits) for row in result)
            for result in (actual_rows, rows)
        )
        if actual_counts != counts:
            problems.append(
                f"{schema[indexes[1]].name if indexes else 'a row'} has {sorted(actual_counts - counts)[:3]}, "
                f"and on Spark {sorted(counts - actual_counts)[:3]}"
            )
    return problems


def _format_value(value, digits):
    match value:
        case float():
            return f"{value:.{digits}g}"
        case list() | tuple():
            return f"[{', '.join(_format_value(item, digits) for item in value)}]"
        case dict():
            return _format_value(list(value.items()), digits)
    return repr(value if isinstance(value, str | None) else str(value))

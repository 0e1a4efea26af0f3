"""Adapts the PySpark objects that users pass to the Python API."""

from collections.abc import Mapping

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession

from stratagem.engine.base import Engine
from stratagem.engine.spark.engine import SparkEngine
from stratagem.engine.spark.errors import describe_analysis_error
from stratagem.engine.spark.table import SparkTable, get_frame
from stratagem.engine.table import Table
from stratagem.errors import InputError


class _CallerSessionEngine(SparkEngine):
    """An engine on a session of the caller's, whose settings it never changes."""

    def __init__(self, session: SparkSession) -> None:
        Engine.__init__(self, session.conf.get("spark.sql.session.timeZone") or "UTC")
        self.session = session

    def close(self) -> None:
        """The engine holds nothing of its own."""


def wrap_caller_frame(frame: DataFrame) -> Table:
    """Return `frame` as a table that is evaluated on its own session, with that session's settings."""
    return SparkTable(_CallerSessionEngine(frame.sparkSession), frame)


def with_spark_columns(table: Table, columns: Mapping[str, Column]) -> Table:
    """Return a table of the Spark engine with the PySpark `columns` appended.

    Raises:
        InputError: A column is invalid for `table`, or is not computed from a single row.
    """
    assert isinstance(table.engine, SparkEngine)
    frame = get_frame(table)
    for column in columns.values():
        try:
            # Spark refuses aggregates, windows and generators in a filter.
            _ = frame.where(column.isNull()).schema
        except AnalysisException as error:
            raise InputError(describe_analysis_error(error, f"`{column}`", table.columns)) from None
    return SparkTable(table.engine, frame.withColumns(dict(columns)))

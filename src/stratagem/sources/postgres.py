"""Streams a PostgreSQL table into the store, so that neither engine needs a database driver."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import psycopg2
import pyarrow as pa
from psycopg2 import sql

from stratagem.engine.arrow import write_arrow_table
from stratagem.errors import InputError, UnreachableError
from stratagem.spec.time import DayRange, get_day_start
from stratagem.spec.url import Url
from stratagem.storage.store import Store, TableRef

_FETCH_ROW_COUNT = 50_000

# Types with any other OID are read as text.
_ARROW_TYPE_BY_OID = {
    16: pa.bool_(),
    **dict.fromkeys((20, 21, 23), pa.int64()),
    **dict.fromkeys((700, 701, 1700), pa.float64()),
    1082: pa.date32(),
    1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"),
}
_CASTS = {pa.string(): "::text", pa.float64(): "::float8", pa.int64(): "::int8"}
_TEMPORAL_OIDS = (1082, 1114, 1184)
_TIMESTAMPTZ_OID = 1184
_NUMERIC_OID = 1700
_FLOAT_DIGITS = 15
"""A double represents every number with at most this many significant digits."""
_WIDE_INTEGER = pa.decimal128(38, 0)


@dataclass(frozen=True)
class DayFilter:
    """Selects the rows in which one of `time_columns` falls in one of `ranges`, or the first is null."""

    time_columns: Sequence[str]
    ranges: Collection[DayRange]
    zone: str


def compute_day_digests(
    url: str, table: str, time_columns: Sequence[str], zone: str, *, hash_rows: bool
) -> dict[date, str] | None:
    """Digest a table's rows by the day in `zone` of the latest of `time_columns`, in the database.

    A digest is the day's row count and, with `hash_rows`, a checksum of its values.
    Returns None if one of `time_columns` is not a column of dates or timestamps.
    """
    with _open_table(url, table) as (connection, identifier, table_columns):
        columns = _find_time_columns(table_columns, time_columns)
        if len(columns) < len(time_columns):
            return None
        days = sql.SQL(", ").join(
            sql.SQL(
                "({} AT TIME ZONE {})::date" if column.type_code == _TIMESTAMPTZ_OID else "{}::date"
            ).format(sql.Identifier(column.name), sql.Literal(zone))
            for column in columns
        )
        checksum = " || ' ' || sum(hashtextextended(ROW(t.*)::text, 0))" * hash_rows
        query = sql.SQL(
            f"SELECT greatest({{}}), count(*)::text{checksum} FROM {{}} AS t WHERE {{}} IS NOT NULL GROUP BY 1"
        )
        with connection.cursor() as cursor:
            try:
                cursor.execute(query.format(days, identifier, sql.Identifier(columns[0].name)))
            except psycopg2.errors.InvalidParameterValue:
                # The server's time zone database lacks `zone`.
                return None
            return dict(cursor.fetchall())


def copy_table(
    scratch: Store,
    url: str,
    table: str,
    *,
    id_column: str | None = None,
    day_filter: DayFilter | None = None,
    limit: int | None = None,
) -> TableRef:
    """Copy a PostgreSQL table to Parquet files in `scratch`.

    Args:
        scratch: The destination store.
        url: The connection URL.
        table: The table's name, optionally qualified by its schema.
        id_column: The lower-case name of a column whose values must never be rounded.
        day_filter: The rows to copy, or None for all.
        limit: The maximum number of rows, or None for all.

    Raises:
        InputError: `url` is malformed, or the table does not exist.
        UnreachableError: The connection fails.
    """
    with _open_table(url, table) as (connection, identifier, table_columns):
        limit_clause = sql.SQL(" LIMIT {}").format(sql.Literal(limit)) if limit else sql.SQL("")
        arrow_types = [
            _infer_numeric_type(
                connection, identifier + limit_clause, column.name, column.name.lower() == id_column
            )
            if _can_lose_precision(column)
            else _get_arrow_type(column)
            for column in table_columns
        ]
        values = sql.SQL(", ").join(map(_select_value, table_columns, arrow_types, strict=True))
        query = sql.SQL("SELECT {} FROM {}").format(values, identifier)
        if day_filter:
            query += sql.SQL(" WHERE ") + _build_condition(table_columns, day_filter)
        schema = pa.schema(
            [(column.name, arrow_type) for column, arrow_type in zip(table_columns, arrow_types, strict=True)]
        )
        batches = pa.RecordBatchReader.from_batches(
            schema, _fetch_batches(connection, query + limit_clause, schema)
        )
        return write_arrow_table(scratch, batches, "table")


@contextmanager
def _open_table(url: str, table: str) -> Iterator[tuple[Any, sql.Identifier, Sequence[Any]]]:
    """Yield a read-only connection, the table's identifier and the descriptions of its columns."""
    identifier = sql.Identifier(*table.split("."))
    invalid_url_error = InputError("write it as postgresql://user:password@host:5432/database.", key=("url",))
    if not (parsed := Url.parse(url)):
        raise invalid_url_error
    try:
        connection = psycopg2.connect(
            replace(parsed, scheme="postgresql").to_encoded_string(), connect_timeout=20
        )
    except psycopg2.ProgrammingError:
        # Its message would repeat the URL, and the password in it.
        raise invalid_url_error from None
    except psycopg2.OperationalError as error:
        raise UnreachableError(
            f"cannot reach the database of `{table}`: {str(error).strip()}", key=("url",)
        ) from None
    with closing(connection):
        connection.set_session(readonly=True, isolation_level="REPEATABLE READ")
        try:
            table_columns = _describe_columns(connection, identifier)
        except psycopg2.ProgrammingError as error:
            raise InputError(
                f"{error.diag.message_primary}. Check the name and its case.", key=("table",)
            ) from None
        yield connection, identifier, table_columns


def _find_time_columns(table_columns: Sequence[Any], names: Sequence[str]) -> list[Any]:
    columns = {column.name.lower(): column for column in table_columns if column.type_code in _TEMPORAL_OIDS}
    return [columns[name.lower()] for name in names if name.lower() in columns]


def _build_condition(table_columns: Sequence[Any], day_filter: DayFilter) -> sql.Composable:
    def build_bound(column: Any, day: date) -> sql.Literal:
        # The server would compare an instant with a `timestamp` or a `date` in its own zone.
        return sql.Literal(
            get_day_start(day, day_filter.zone) if column.type_code == _TIMESTAMPTZ_OID else day
        )

    columns = _find_time_columns(table_columns, day_filter.time_columns)
    terms = [sql.SQL("{} IS NULL").format(sql.Identifier(columns[0].name))]
    for column in columns:
        identifier = sql.Identifier(column.name)
        for days in day_filter.ranges:
            term = sql.SQL("{} >= {}").format(identifier, build_bound(column, days.first))
            if days.last < date.max:
                term += sql.SQL(" AND {} < {}").format(
                    identifier, build_bound(column, days.last + timedelta(1))
                )
            terms.append(term)
    return sql.SQL(" OR ").join(terms)


def _can_lose_precision(column: Any) -> bool:
    """Return whether a `numeric` column's declaration allows more digits than a double has."""
    is_float = column.type_code == _NUMERIC_OID and _get_arrow_type(column) == pa.float64()
    return is_float and (column.precision is None or column.precision > _FLOAT_DIGITS)


def _infer_numeric_type(connection: Any, rows: sql.Composable, name: str, is_id: bool) -> pa.DataType:
    """Return the type for a `numeric` column: double, unless that could merge ids or keys."""
    # The bound on the magnitude excludes NaN and infinity.
    query = sql.SQL(
        "SELECT max(abs(n)), bool_and(n = trunc(n)), bool_or(n <> trunc(n) AND n <> n::float8::numeric) "
        "FROM (SELECT {} AS n FROM {}) AS numbers WHERE abs(n) < 1e300"
    )
    with connection.cursor() as cursor:
        cursor.execute(query.format(sql.Identifier(name), rows))
        magnitude, is_integral, has_long_fraction = cursor.fetchone()
    is_large = (magnitude or 0) > 2**53
    if is_id:
        return pa.string() if is_large or has_long_fraction else pa.float64()
    if is_large and is_integral:
        return _WIDE_INTEGER if magnitude < 10**_WIDE_INTEGER.precision else pa.string()
    return pa.float64()


def _select_value(column: Any, arrow_type: pa.DataType) -> sql.Composable:
    template = "{0}" + _CASTS.get(arrow_type, "")
    if arrow_type == _WIDE_INTEGER:
        template = "CASE WHEN abs({0}) < 1e38 THEN trunc({0}) END"
    elif arrow_type == pa.string() and _can_lose_precision(column):
        # With no trailing zeros in the fraction, as a double is formatted.
        template = r"regexp_replace(nullif({0}, 'NaN')::text, '\.0+$|(\.\d*[1-9])0+$', '\1')"
    return sql.SQL(template).format(sql.Identifier(column.name))


def _describe_columns(connection: Any, identifier: sql.Identifier) -> Sequence[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql.SQL("SELECT * FROM {} LIMIT 0").format(identifier))
        return list(cursor.description)


def _get_arrow_type(column: Any) -> pa.DataType:
    if column.type_code == _NUMERIC_OID and column.scale == 0:
        # Such a column often holds ids, which a float would round.
        return pa.int64() if column.precision <= 18 else pa.string()
    return _ARROW_TYPE_BY_OID.get(column.type_code, pa.string())


def _fetch_batches(connection: Any, query: sql.Composable, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    with connection.cursor(name="stratagem") as cursor:
        cursor.execute(query)
        while rows := cursor.fetchmany(_FETCH_ROW_COUNT):
            yield pa.record_batch(list(map(list, zip(*rows, strict=True))), schema=schema)

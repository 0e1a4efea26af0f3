"""Runs a Spark SQL query over local tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import duckdb

from stratagem.engine.local.table import LocalTable, translate_unsupported
from stratagem.engine.table import Table
from stratagem.sql.translation.query.relations import Relation
from stratagem.sql.translation.query.statements import translate_query
from stratagem.sql.translation.values import UnsupportedSqlError, build_null

if TYPE_CHECKING:
    from stratagem.engine.local.engine import LocalEngine


def run_query(engine: LocalEngine, sql: str, tables: Mapping[str, Table]) -> Table:
    """See `Engine.run_query`."""
    inputs = [table for table in tables.values() if isinstance(table, LocalTable)]
    relations = {
        name: Relation(f"FROM input_{index}", table.schema.fields)
        for index, (name, table) in enumerate(zip(tables, inputs, strict=True))
    }
    with translate_unsupported(engine):
        query = translate_query(sql, relations, engine.timezone)
        _require_valid_plan(engine, query.sql, inputs)
    input_queries = [f"SELECT {', '.join(table.physical_names)} FROM ({table.query})" for table in inputs]
    views = {name: view for table in inputs for name, view in table.views.items()}
    result = LocalTable.from_query(engine, query.schema, _define_inputs(query.sql, input_queries), views)
    return result if query.is_repeatable else result.persist()


def _require_valid_plan(engine: LocalEngine, query: str, inputs: Sequence[LocalTable]) -> None:
    """Raise `UnsupportedSqlError` if DuckDB refuses `query`, as it does a subquery inside a lambda function.

    The inputs are replaced by empty ones, so that no row is read.
    """
    empty_inputs = [
        f"SELECT {', '.join(build_null(field.type).sql for field in table.schema)} LIMIT 0"
        for table in inputs
    ]
    try:
        with engine.database.stream_query(f"FROM ({_define_inputs(query, empty_inputs)}) LIMIT 0", {}):
            pass
    except (duckdb.BinderException, duckdb.NotImplementedException) as error:
        raise UnsupportedSqlError("this combination of clauses and functions") from error


def _define_inputs(query: str, input_queries: Sequence[str]) -> str:
    definitions = (f"input_{index} AS NOT MATERIALIZED ({sql})" for index, sql in enumerate(input_queries))
    return f"FROM (WITH {', '.join(definitions)} {query})" if input_queries else query

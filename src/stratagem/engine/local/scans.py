"""The local tables that a query starts from: Arrow tables, ranges and Parquet files."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from stratagem.engine.local.columns import to_physical_schema, to_physical_type
from stratagem.engine.local.table import LocalTable, translate_unsupported
from stratagem.sql.arrow_types import cast_batch, from_arrow_schema
from stratagem.sql.translation.values import build_null, quote_duckdb_name, quote_duckdb_text, to_duckdb_type
from stratagem.sql.types import LONG, VOID, StructType
from stratagem.storage.parquet import open_dataset
from stratagem.storage.uris import escape_duckdb_glob, is_local, resolve_filesystem

if TYPE_CHECKING:
    from stratagem.engine.local.engine import LocalEngine
    from stratagem.engine.table import Table


def scan_arrow(engine: LocalEngine, rows: pa.Table) -> LocalTable:
    schema = from_arrow_schema(rows.schema)
    if not schema.fields:
        return replace(scan_range(engine, len(rows), None), fields=schema, physical_names=[])
    physical_schema = to_physical_schema(schema)
    rows = pa.Table.from_batches(
        (cast_batch(batch, physical_schema) for batch in rows.to_batches()), physical_schema
    )
    return LocalTable.from_view(engine, schema, lambda cursor, name: cursor.register(name, rows))


def scan_range(engine: LocalEngine, row_count: int, partition_count: int | None) -> LocalTable:
    table = LocalTable.from_query(
        engine, StructType({"id": LONG}), f"SELECT range AS c0 FROM range({row_count:d})"
    )
    return replace(table, range_partition_count=partition_count)


def scan_directories(engine: LocalEngine, uris: list[str], schema: StructType) -> Table:
    """Return the columns `schema` of the Parquet files in the directories `uris`."""
    views = {}
    # DuckDB reads a backslash in a pattern as a separator.
    if all(is_local(uri) and "\\" not in uri for uri in uris):
        paths = [
            path
            for uri in uris
            for path in sorted(Path(uri).iterdir())
            if not path.name.startswith(("_", "."))
        ]
        if not paths:
            return engine.create_empty_table(schema)
        patterns = ", ".join(quote_duckdb_text(escape_duckdb_glob(str(path))) for path in paths)
        # Parquet's statistics exclude NaN, so by default a filter would skip row groups that have a matching NaN.
        source = f"read_parquet([{patterns}], hive_partitioning = false, can_have_nan = true)"
    else:
        # DuckDB would need an extension, and its own credentials.
        dataset = open_dataset(*map(resolve_filesystem, uris))
        source = LocalTable.generate_view_name()
        views[source] = lambda cursor, name: cursor.register(name, dataset)
    with translate_unsupported(engine):
        columns = [
            build_null(VOID).sql
            if field.type == VOID
            else f"CAST({quote_duckdb_name(field.name)} AS {to_duckdb_type(to_physical_type(field.type))})"
            for field in schema
        ]
    return LocalTable.from_select(engine, schema, columns, f"FROM {source}", views)

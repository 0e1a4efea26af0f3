"""Reads CSV, Excel, Parquet and JSON Lines files as one table."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from urllib.parse import unquote, urlsplit

from stratagem.engine.base import Engine
from stratagem.engine.expressions import union_by_name
from stratagem.engine.files import FILE_COLUMN, ORIGIN_COLUMN
from stratagem.engine.table import Table
from stratagem.errors import prefix_issue_keys
from stratagem.sources.entity_key import EntityKey
from stratagem.sources.formats.base import FileReader, ReadOptions, SourceRows
from stratagem.sources.formats.registry import READERS
from stratagem.sources.listing import SourceFile
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.types import STRING, VOID, Field
from stratagem.storage.store import Store
from stratagem.storage.uris import get_uri_path

__all__ = ["FILE_COLUMN", "ORIGIN_COLUMN", "decode_origin", "get_file_origin", "read_files"]


def read_files(
    engine: Engine, scratch: Store, files: Sequence[SourceFile], options: ReadOptions
) -> SourceRows | None:
    """Return the rows of `files` with `FILE_COLUMN` and `ORIGIN_COLUMN`, or None if no file has a header.

    Columns are matched across files by name. Text files are converted to Parquet in `scratch`.

    Raises:
        InputError: A file is unreadable or malformed, or lacks a required column.
    """
    groups: dict[tuple[FileReader, Hashable], list[SourceFile]] = defaultdict(list)
    # The columns of text files come first.
    for file in sorted(files, key=lambda file: READERS[file.format].is_read_by_engine):
        reader = READERS[file.format]
        groups[reader, reader.get_group_key(file)].append(file)
    if sizes := {file.uri: file.size for file in files if READERS[file.format].is_read_by_engine}:
        with prefix_issue_keys("path"):
            engine.require_file_access(sizes)
    parts = [
        rows
        for (reader, _), group in groups.items()
        if (rows := reader.read_rows(engine, scratch, group, options))
    ]
    if not parts:
        return None
    invalid_values = {name: value for part in parts for name, value in part.invalid_values.items()}
    return SourceRows(_union_file_tables([part.table for part in parts], options), invalid_values)


def _union_file_tables(tables: Sequence[Table], options: ReadOptions) -> Table:
    """Return the union of `tables`, in which a column that is text in any of them is text.

    Spark would convert the text to numbers instead, and lose the zeros of `007`.
    """
    types = defaultdict(set)
    for table in tables:
        for column in table.schema:
            types[column.name.lower()].add(column.type)
    id_columns = {name for name, data_type in options.types.items() if data_type == "id"}
    # A union of integers and floating-point numbers would round long ids.
    text_columns = {
        name
        for name, data_types in types.items()
        if STRING in data_types
        or (name in id_columns and len({data_type.is_floating for data_type in data_types - {VOID}}) > 1)
    }

    def cast_to_text(table: Table, column: Field) -> Column:
        if column.name.lower() in id_columns:
            return EntityKey(column.name).compute_ids(table)
        value = F.col(column.name).cast(STRING)
        if not column.type.is_floating:
            return value
        # Spark casts 12345678.0 to 1.2345678E7, which as a key would not match 12345678.
        has_exponent = F.call("contains", value, F.lit("E"))
        return F.when(has_exponent, EntityKey(column.name).compute_ids(table)).otherwise(value)

    return union_by_name(
        table.with_columns(
            {
                column.name: cast_to_text(table, column)
                for column in table.schema
                if column.type != STRING and column.name.lower() in text_columns
            },
        )
        for table in tables
    )


def get_file_origin(file: SourceFile) -> str:
    """Return the partition key of `file`."""
    return get_uri_path(file.uri)


def decode_origin(origin: str) -> str:
    """Return the partition key that a value of `ORIGIN_COLUMN` encodes."""
    return unquote(urlsplit(origin).path)

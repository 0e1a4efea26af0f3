"""The reader of CSV and Excel files, whose cells are loaded as text and then given types."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import quote

import pyarrow as pa

from stratagem.engine.arrow import write_arrow_table
from stratagem.engine.base import Engine
from stratagem.engine.files import FILE_COLUMN, ORIGIN_COLUMN
from stratagem.errors import InputError
from stratagem.sources.formats.base import FileReader, ReadOptions, SourceRows, VerbatimTable
from stratagem.sources.formats.text_table import TextTable, read_text_table
from stratagem.sources.formats.type_inference import infer_and_cast
from stratagem.sources.listing import SourceFile
from stratagem.spec.source import FormatSpec
from stratagem.sql.arrow_arrays import from_texts
from stratagem.storage.store import Store
from stratagem.storage.uris import get_uri_path

_BATCH_ROW_COUNT = 2**18

_LOSSLESS_TYPE_CANDIDATES = {
    pa.int64(): ["BIGINT"],
    pa.float64(): ["DOUBLE", "DECIMAL(18, 2)"],
    pa.bool_(): ["BOOLEAN"],
}
"""The DuckDB types that a text column may be stored as, by its inferred type."""


class TextFileReader(FileReader):
    """Converts the files to Parquet in this process, with types that are inferred from all of them together."""

    is_read_by_engine = False

    def get_group_key(self, file: SourceFile) -> Hashable:
        return None

    def read_rows(
        self, engine: Engine, scratch: Store, files: Sequence[SourceFile], options: ReadOptions
    ) -> SourceRows | None:
        path_columns = {
            FILE_COLUMN: from_texts([file.name for file in files]),
            ORIGIN_COLUMN: from_texts([quote(get_uri_path(file.uri)) for file in files]),
        }
        with read_text_table(
            files, options.format_spec, options.required_columns, options.limit, engine.spill_directory
        ) as text_table:
            if not text_table.column_names:
                return None
            batches, invalid_values = infer_and_cast(text_table, options.format_spec, options.types)
            path_fields = [(name, pa.dictionary(pa.int32(), pa.string())) for name in path_columns]
            schema = pa.schema([*batches.schema.remove(0), *path_fields])

            def add_path_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
                file_indexes, *columns = batch.columns
                columns += [
                    pa.DictionaryArray.from_arrays(file_indexes, texts) for texts in path_columns.values()
                ]
                return pa.RecordBatch.from_arrays(columns, schema=schema)

            rows = pa.RecordBatchReader.from_batches(schema, map(add_path_columns, batches))
            copy = write_arrow_table(scratch, rows, "text")
        return SourceRows(engine.read_table(scratch, copy), invalid_values)

    @contextmanager
    def read_verbatim(
        self, files: Sequence[SourceFile], format_spec: FormatSpec, limit: int | None
    ) -> Iterator[VerbatimTable]:
        with read_text_table(files, format_spec, {}, limit) as text_table:
            yield _build_verbatim_table(text_table, format_spec)


def _build_verbatim_table(text_table: TextTable, format_spec: FormatSpec) -> VerbatimTable:
    if not text_table.database.table("cells").limit(1).fetchall():
        raise InputError(f"{text_table.files[0].uri} has no rows. Check the path.")
    # The two readers are matched by position. DuckDB would turn a long IN list into a join, which loses the order.
    text_table.database.execute("SET disabled_optimizers = 'in_clause'")
    batches, invalid_values = infer_and_cast(text_table, format_spec, {})
    schema = batches.schema.remove(0)

    def read_original(with_types: bool) -> pa.RecordBatchReader:
        columns = [
            _build_lossless_cast(text_table, f"c{index}", data_type) if with_types else f"c{index}"
            for index, data_type in enumerate(schema.types)
        ]
        rows = text_table.database.table("cells").select(", ".join(columns)).to_arrow_reader(_BATCH_ROW_COUNT)
        named_schema = pa.schema(zip(text_table.column_names, rows.schema.types, strict=True))
        return pa.RecordBatchReader.from_batches(
            named_schema, (batch.rename_columns(text_table.column_names) for batch in rows)
        )

    values = pa.RecordBatchReader.from_batches(schema, (batch.remove_column(0) for batch in batches))
    delimiter = " " if text_table.delimiter == "whitespace" else text_table.delimiter
    return VerbatimTable(values, read_original, delimiter, text_table.decimal_mark, invalid_values)


def _build_lossless_cast(text_table: TextTable, column: str, data_type: pa.DataType) -> str:
    text = f"lower(trim({column}))"
    for candidate in _LOSSLESS_TYPE_CANDIDATES.get(data_type, []):
        value = f"TRY_CAST({column} AS {candidate})"
        is_changed = (
            f"{text} <> '' AND coalesce(CAST({value} AS VARCHAR), '') NOT IN ({text}, {text} || '.0')"
        )
        if not text_table.database.table("cells").filter(is_changed).limit(1).fetchall():
            return value
    return column

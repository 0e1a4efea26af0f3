"""The reader of JSON Lines files."""

from collections.abc import Hashable
from io import BufferedReader, BytesIO
from itertools import islice

import pyarrow as pa

from stratagem.engine.base import Engine
from stratagem.engine.files import FileSet
from stratagem.engine.table import Table
from stratagem.sources.formats.typed import TypedFileReader
from stratagem.sources.listing import SourceFile
from stratagem.storage.uris import resolve_filesystem


class JsonLinesReader(TypedFileReader):
    def get_group_key(self, file: SourceFile) -> Hashable:
        return file.root

    def _read_table(self, engine: Engine, files: FileSet) -> Table:
        return engine.read_json(files)

    def _read_schema(self, file: SourceFile, root: str, limit: int | None) -> pa.Schema:
        from pyarrow.json import read_json

        # A data set would infer the types from the first lines alone, and parse text as timestamps.
        filesystem, path = resolve_filesystem(file.uri)
        with filesystem.open_input_stream(path) as stream:
            rows = read_json(BytesIO(b"".join(islice(BufferedReader(stream), limit))) if limit else stream)
        return pa.schema(map(_cast_timestamps_to_string, rows.schema))


def _cast_timestamps_to_string(column: pa.Field) -> pa.Field:
    data_type = column.type
    if pa.types.is_struct(data_type):
        return column.with_type(pa.struct(map(_cast_timestamps_to_string, data_type)))
    if pa.types.is_list(data_type):
        return column.with_type(pa.list_(_cast_timestamps_to_string(data_type.value_field)))
    return column.with_type(pa.string()) if pa.types.is_timestamp(data_type) else column

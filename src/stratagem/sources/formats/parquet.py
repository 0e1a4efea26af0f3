"""The reader of Parquet files."""

from collections.abc import Hashable

import pyarrow as pa
import pyarrow.parquet as pq

from stratagem.engine.base import Engine
from stratagem.engine.files import FileSet
from stratagem.engine.table import Table
from stratagem.errors import SourceBehindError
from stratagem.sources.formats.typed import TypedFileReader, open_dataset
from stratagem.sources.listing import SourceFile
from stratagem.storage.uris import resolve_filesystem


class ParquetFileReader(TypedFileReader):
    def get_group_key(self, file: SourceFile) -> Hashable:
        return file.root, _read_stored_schema(file.uri)

    def _read_table(self, engine: Engine, files: FileSet) -> Table:
        return engine.read_parquet(files, _read_stored_schema(files.uris[0]))

    def _read_schema(self, file: SourceFile, root: str, limit: int | None) -> pa.Schema:
        return open_dataset([file], root).schema


def _read_stored_schema(uri: str) -> pa.Schema:
    filesystem, path = resolve_filesystem(uri)
    try:
        metadata = pq.read_metadata(path, filesystem=filesystem)
    except pa.ArrowInvalid, OSError:
        raise SourceBehindError(
            f"{uri} is not a whole Parquet file. If it is being written, try again once it is."
        ) from None
    # Arrow reports INT96, Spark's default, as nanoseconds with no zone. Spark reads it as an instant.
    columns = map(metadata.schema.column, range(metadata.num_columns))
    int96_names = {leaf.path for leaf in columns if leaf.physical_type == "INT96"}
    return pa.schema(
        arrow_field.with_type(pa.timestamp("us", "UTC")) if arrow_field.name in int96_names else arrow_field
        for arrow_field in metadata.schema.to_arrow_schema()
    )

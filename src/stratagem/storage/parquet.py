"""The Parquet writer and reader for every file that Stratagem itself creates, except those that Spark writes.

Users' source files are read in `stratagem.sources`, and Spark's distributed I/O is in `stratagem.engine.tables`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem

if TYPE_CHECKING:
    import pyarrow.dataset as ds

type Location = tuple[FileSystem, str]
"""A file system and a path in it, as `Store.resolve_path` returns them."""

MAX_ROW_GROUP_SIZE = 2**26
"""The largest row group that PyArrow writes, in rows."""


@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """The physical layout of a Parquet file. The defaults are PyArrow's.

    Attributes:
        row_group_size: Maximum number of rows in a row group.
        dictionary_columns: Columns to dictionary-encode, or None for all.
        delta_columns: Integer columns to delta-encode. `dictionary_columns` must be given, and exclude them.
        statistics_columns: Columns whose minimum and maximum each row group records, or None for all.
        store_arrow_schema: Whether to embed the Arrow schema. Without it, a reader gets the same Arrow types as
            from a file that Spark wrote.
    """

    row_group_size: int = 2**20
    dictionary_columns: Sequence[str] | None = None
    delta_columns: Sequence[str] = ()
    statistics_columns: Sequence[str] | None = None
    store_arrow_schema: bool = True


_DEFAULT_OPTIONS = WriteOptions()


def write_parquet(
    destination: pa.NativeFile | Path,
    schema: pa.Schema,
    chunks: Iterable[pa.Table | pa.RecordBatch],
    options: WriteOptions = _DEFAULT_OPTIONS,
) -> None:
    """Write one Parquet file, holding one chunk in memory at a time.

    Args:
        destination: A local path, or an output stream, which the caller closes.
        schema: The schema of every chunk.
        chunks: The rows, in order. Each chunk starts a new row group.
        options: The row group size, encodings and statistics.
    """
    with pq.ParquetWriter(
        destination,
        schema,
        use_dictionary=True if options.dictionary_columns is None else list(options.dictionary_columns),
        column_encoding=dict.fromkeys(options.delta_columns, "DELTA_BINARY_PACKED") or None,
        write_statistics=True if options.statistics_columns is None else list(options.statistics_columns),
        store_schema=options.store_arrow_schema,
    ) as writer:
        for chunk in chunks:
            writer.write(chunk, row_group_size=options.row_group_size)


class ParquetReader:
    """A context manager that reads one Parquet file's metadata and row groups.

    Args:
        location: The file.
        dictionary_columns: Columns to read as dictionary arrays.

    Raises:
        OSError: The file cannot be opened.
        pyarrow.ArrowInvalid: The file has no valid Parquet footer.
    """

    def __init__(self, location: Location, dictionary_columns: Sequence[str] = ()) -> None:
        filesystem, path = location
        self._file = pq.ParquetFile(
            path, filesystem=filesystem, read_dictionary=list(dictionary_columns) or None
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self._file.close()

    @property
    def schema(self) -> pa.Schema:
        return self._file.schema_arrow

    @property
    def row_count(self) -> int:
        return int(self._file.metadata.num_rows)

    @property
    def row_group_count(self) -> int:
        return int(self._file.num_row_groups)

    def get_row_group_bounds(self, column: str) -> list[tuple[int, int]]:
        """Return the minimum and maximum of `column` in each row group, as its physical integers."""
        metadata = self._file.metadata
        column_index = next(
            index for index in range(metadata.num_columns) if metadata.schema.column(index).path == column
        )
        statistics = (
            metadata.row_group(index).column(column_index).statistics
            for index in range(metadata.num_row_groups)
        )
        return [(group.min_raw, group.max_raw) for group in statistics]

    def read_rows(
        self,
        columns: Sequence[str] | None = None,
        *,
        row_groups: Sequence[int] | None = None,
        use_threads: bool = True,
    ) -> pa.Table:
        """Return rows in file order.

        Args:
            columns: Columns to read, or None for all.
            row_groups: Indices of the row groups to read, or None for all.
            use_threads: Whether to decode columns in parallel. A task that has one core passes False.
        """
        if row_groups is None:
            return self._file.read(columns, use_threads=use_threads)
        return self._file.read_row_groups(row_groups, columns, use_threads=use_threads)


def is_complete_parquet_file(location: Location) -> bool:
    """Return whether the file exists and has a valid footer, which a writer adds last."""
    try:
        with ParquetReader(location):
            return True
    except pa.ArrowInvalid, OSError:
        return False


def read_parquet(
    directory: Location, columns: Sequence[str] | None = None, where: pc.Expression | None = None
) -> pa.Table:
    """Return the rows of all Parquet files in `directory`.

    Args:
        directory: A table's directory. Names that start with `_` or `.` are ignored, here and below.
        columns: Columns to read, or None for all.
        where: A row filter, or None for all rows.
    """
    filesystem, path = directory
    return pq.read_table(path, filesystem=filesystem, columns=columns, filters=where)


def stream_parquet(directory: Location) -> pa.RecordBatchReader:
    """Return the rows of all Parquet files in `directory` as a stream of batches."""
    return open_dataset(directory).scanner().to_reader()


def read_parquet_schema(directory: Location) -> pa.Schema:
    """Return the Arrow schema of the first Parquet file in `directory`."""
    return open_dataset(directory).schema


def count_parquet_rows(directory: Location) -> int:
    """Return the number of rows in the Parquet files in `directory`, from their footers."""
    return int(open_dataset(directory).count_rows())


def list_row_groups(directory: Location) -> list[tuple[str, int]]:
    """Return the file's path in the file system, and the index, of each row group in `directory`."""
    return [
        (fragment.path, index)
        for fragment in open_dataset(directory).get_fragments()
        for index in range(fragment.num_row_groups)
    ]


def open_dataset(*directories: Location) -> ds.Dataset:
    """Return the Parquet files in `directories`, which have the same schema, as one Arrow data set."""
    # This import also loads pandas, which tasks that read or write single files do not need.
    import pyarrow.dataset as ds

    datasets = [ds.dataset(path, filesystem=filesystem) for filesystem, path in directories]
    return datasets[0] if len(datasets) == 1 else ds.dataset(datasets)

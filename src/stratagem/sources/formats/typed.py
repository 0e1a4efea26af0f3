"""The base of the readers of formats whose values have types, which the engine reads in place."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from stratagem.engine.base import Engine
from stratagem.engine.files import FILE_COLUMN, ORIGIN_COLUMN, FileSet
from stratagem.engine.table import Table
from stratagem.errors import InputError, format_unknown_name
from stratagem.sources.formats.base import FileReader, ReadOptions, SourceRows, VerbatimTable
from stratagem.sources.listing import SourceFile
from stratagem.spec.source import FormatSpec
from stratagem.storage.store import Store
from stratagem.storage.uris import resolve_filesystem

if TYPE_CHECKING:
    import pyarrow.dataset as ds


class TypedFileReader(FileReader):
    """Reads files through an `Engine` method for a capture, and as an Arrow data set otherwise."""

    is_read_by_engine = True

    def read_rows(
        self, engine: Engine, scratch: Store, files: Sequence[SourceFile], options: ReadOptions
    ) -> SourceRows:
        table = self._read_table(engine, FileSet([file.uri for file in files], files[0].root))
        names = {name.lower() for name in table.columns}
        for name, key in options.required_columns.items():
            if name.lower() not in names:
                message = format_unknown_name("column", name, table.drop(FILE_COLUMN, ORIGIN_COLUMN).columns)
                raise InputError(f"{files[0].uri} has {message}", key=(key,))
        return SourceRows(table)

    @contextmanager
    def read_verbatim(
        self, files: Sequence[SourceFile], format_spec: FormatSpec, limit: int | None
    ) -> Iterator[VerbatimTable]:
        import pyarrow.dataset as ds

        try:
            schema = pa.unify_schemas(
                [self._read_schema(file, files[0].root, limit) for file in files],
                promote_options="permissive",
            )
            table = open_dataset(files, files[0].root, schema)
            table = ds.dataset(table.head(limit, use_threads=False)) if limit else table
            yield VerbatimTable(table.scanner().to_reader(), lambda _: table.scanner().to_reader())
        except (pa.ArrowInvalid, pa.ArrowTypeError, OSError) as error:
            raise InputError(f"cannot read {files[0].uri}: {error}") from None

    @abstractmethod
    def _read_table(self, engine: Engine, files: FileSet) -> Table: ...

    @abstractmethod
    def _read_schema(self, file: SourceFile, root: str, limit: int | None) -> pa.Schema:
        """Return the Arrow schema for `read_verbatim` of the first `limit` rows of `file`, which is under `root`."""


def open_dataset(files: Sequence[SourceFile], root: str, schema: pa.Schema | None = None) -> ds.Dataset:
    """Return `files` as an Arrow data set, with the partition columns of their directories below `root`."""
    # This import also loads pandas, which a capture does not need.
    import pyarrow.dataset as ds

    filesystem, root_path = resolve_filesystem(root)
    paths = [resolve_filesystem(file.uri)[1] for file in files]
    return ds.dataset(
        paths, schema, files[0].format, filesystem, partitioning="hive", partition_base_dir=root_path
    )

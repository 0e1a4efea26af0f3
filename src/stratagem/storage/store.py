"""The store of immutable Parquet tables.

Each table is written to a new directory, which no reader opens until the catalog refers to it.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from pydantic import BaseModel

from stratagem.sql.types import StructType
from stratagem.storage.uris import is_local, resolve_filesystem

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.fs


class TableRef(BaseModel, frozen=True):
    """A reference to a table in the store."""

    path: str
    """The table's directory, relative to the store's root so that the store can be moved."""
    columns: str
    """The Spark schema as JSON, so that a read needs no job to infer it."""

    @property
    def column_names(self) -> list[str]:
        return [column["name"] for column in json.loads(self.columns)["fields"]]

    def get_schema(self) -> StructType:
        return StructType.from_json(self.columns)


@dataclass(frozen=True)
class Store:
    """A directory tree of tables, on a local or remote file system. Methods take paths relative to `root`."""

    root: str
    before_write: Callable[[str], None] | None = field(default=None, compare=False, repr=False)
    """Called with the path of each new directory."""
    before_read: Callable[[str], None] | None = field(default=None, compare=False, repr=False)
    """Called with the path of each table that is read."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the callbacks, which use the catalog that executors cannot reach."""
        return Store, (self.root,)

    def get_uri(self, path: str) -> str:
        return f"{self.root.rstrip('/')}/{path}"

    def generate_path(self, prefix: str) -> str:
        """Return a unique path under `prefix` for a new directory, and report it to `before_write`."""
        path = f"{prefix}/{uuid4().hex}"
        if self.before_write:
            self.before_write(path)
        return path

    def list_names(self, path: str) -> set[str]:
        """Return the names in the directory `path`, or an empty set if it does not exist."""
        if is_local(self.root):
            try:
                return {child.name for child in Path(self.get_uri(path)).iterdir()}
            except FileNotFoundError, NotADirectoryError:
                return set()
        from pyarrow.fs import FileSelector

        filesystem, directory = self.resolve_path(path)
        return {
            info.base_name for info in filesystem.get_file_info(FileSelector(directory, allow_not_found=True))
        }

    def list_files(self, paths: Collection[str]) -> dict[str, list[str]]:
        """Return the files under each directory in `paths`, recursively and relative to that directory."""
        if is_local(self.root):
            return {path: _list_local_files(self.get_uri(path)) for path in paths}
        from pyarrow.fs import FileSelector

        # In an object store, one listing of a parent is far cheaper than one for each of its directories.
        names: dict[str, list[str]] = {path: [] for path in paths}
        for parent in {path.rpartition("/")[0] for path in paths}:
            filesystem, directory = self.resolve_path(parent)
            for info in filesystem.get_file_info(
                FileSelector(directory, allow_not_found=True, recursive=True)
            ):
                child, _, name = info.path.removeprefix(f"{directory}/").partition("/")
                if info.is_file and f"{parent}/{child}" in names:
                    names[f"{parent}/{child}"].append(name)
        return names

    def resolve_path(self, path: str) -> tuple[pyarrow.fs.FileSystem, str]:
        """Return the PyArrow file system, and the full path of `path` in it."""
        return resolve_filesystem(self.get_uri(path))

    def create_file(self, path: str) -> pa.NativeFile:
        """Open `path` for writing, creating its parent directories."""
        filesystem, full_path = self.resolve_path(path)
        filesystem.create_dir(full_path.rpartition("/")[0])
        return filesystem.open_output_stream(full_path, compression=None)

    @contextmanager
    def open_scratch(self) -> Iterator[Store]:
        """Yield a store in a temporary subdirectory of this one, which is deleted on exit."""
        path = self.generate_path("scratch")
        try:
            yield Store(self.get_uri(path))
        finally:
            # A task that Spark has abandoned may still be writing there.
            with suppress(OSError):
                self.delete_directory(path)

    def read_arrow(
        self, ref: TableRef, columns: Sequence[str] | None = None, where: pc.Expression | None = None
    ) -> pa.Table:
        """Read a table without starting a JVM. The row order is unspecified.

        Args:
            ref: The table.
            columns: Columns to read, or None for all.
            where: A row filter, or None for all rows.
        """
        from stratagem.storage.parquet import read_parquet

        if self.before_read:
            self.before_read(ref.path)
        return read_parquet(self.resolve_path(ref.path), columns, where)

    def delete_directory(self, path: str) -> None:
        """Delete the directory `path` if it exists. The catalog must not refer to it."""
        from pyarrow.fs import FileType

        filesystem, directory = self.resolve_path(path)
        if filesystem.get_file_info(directory).type != FileType.NotFound:
            filesystem.delete_dir(directory)


def _list_local_files(directory: str) -> list[str]:
    def raise_unless_absent(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    return [
        f"{parent}/{name}".removeprefix(f"{directory}/")
        for parent, _, names in os.walk(directory, onerror=raise_unless_absent)
        for name in names
    ]

"""The interface through which all other packages create tables, whichever engine evaluates them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from stratagem.sql.types import StructType
from stratagem.storage.store import Store, TableRef

if TYPE_CHECKING:
    import pyarrow as pa

    from stratagem.engine.files import FileSet
    from stratagem.engine.table import Table


class Engine(ABC):
    """Creates `Table` objects and evaluates them. Nothing is started or imported until the first one is needed.

    Attributes:
        timezone: The IANA zone in which SQL converts between instants and local dates and times.
    """

    spill_directory: Path | None = None
    """Where readers in this process keep temporary copies of users' rows, so that `forget` can delete them."""

    name: ClassVar[Literal["local", "spark"]]

    def __init__(self, timezone: str) -> None:
        self.timezone = timezone

    def read_table(self, store: Store, *refs: TableRef) -> Table:
        """Return the rows of one or more tables of `store`, which must have the same schema."""
        if store.before_read:
            for ref in refs:
                store.before_read(ref.path)
        return self._read_directories([store.get_uri(ref.path) for ref in refs], refs[0].get_schema())

    @abstractmethod
    def create_table(self, rows: pa.Table) -> Table:
        """Return a table of `rows`, whose types must be ones that `from_arrow_type` accepts."""

    @abstractmethod
    def create_range(self, row_count: int, partition_count: int | None = None) -> Table:
        """Return the numbers from 0 to `row_count - 1` in the column `id`.

        Args:
            partition_count: Into how many partitions `Table.map_arrow` divides them.
        """

    def create_empty_table(self, schema: StructType) -> Table:
        return self.create_range(0).cast_to_schema(schema, match_columns=False)

    @abstractmethod
    def require_file_access(self, sizes: Mapping[str, int]) -> None:
        """Raise `InputError` unless every machine of the engine can read the files, given as sizes by URI."""

    @abstractmethod
    def read_parquet(self, files: FileSet, schema: pa.Schema) -> Table:
        """Return the rows of a user's Parquet files, their partition columns, `FILE_COLUMN` and `ORIGIN_COLUMN`.

        Args:
            files: The files to read.
            schema: The Arrow schema that all of them have.

        Raises:
            InputError: The files or their partition directories cannot be read.
        """

    @abstractmethod
    def read_json(self, files: FileSet) -> Table:
        """Return the rows of JSON Lines files as `read_parquet` does, with types inferred from all the rows."""

    @abstractmethod
    def read_catalog_table(self, name: str) -> Table:
        """Return the table `name` of Spark's catalog. Raise `InputError` if there is none."""

    @abstractmethod
    def run_query(self, sql: str, tables: Mapping[str, Table]) -> Table:
        """Return the result of the Spark SQL query `sql`, which refers to `tables` by their names.

        Raises:
            InputError: The query is invalid.
        """

    @property
    def task_buffer_bytes(self) -> int:
        """How many bytes of rows one task of `Table.map_arrow` should collect before it writes them out."""
        return 2**27

    def cache_table(self, table: Table) -> Table:
        """Return the rows of `table`, which is costly to compute and is read several times.

        An engine may keep the rows, if that is cheaper than computing them again.
        """
        return table

    @abstractmethod
    def choose_task_count(self, bucket_count: int) -> int:
        """Return how many tasks should share `bucket_count` buckets. Both numbers are powers of two."""

    @contextmanager
    def use_timezone(self, timezone: str) -> Iterator[None]:
        """Use `timezone` for the tables that are created within the block."""
        original_timezone = self.timezone
        self._set_timezone(timezone)
        try:
            yield
        finally:
            self._set_timezone(original_timezone)

    @abstractmethod
    def close(self) -> None:
        """Release what the engine holds. It starts again if it is used afterwards."""

    def _set_timezone(self, timezone: str) -> None:
        self.timezone = timezone

    @abstractmethod
    def _read_directories(self, uris: list[str], schema: StructType) -> Table:
        """Return the rows of the Parquet files in `uris`. The files lack the `void` columns of `schema`."""

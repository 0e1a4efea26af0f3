"""The local engine's entry points. DuckDB is imported when the first table is created."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stratagem.engine.base import Engine
from stratagem.errors import SparkRequiredError, UnsupportedByEngineError
from stratagem.sql.types import StructType

if TYPE_CHECKING:
    import pyarrow as pa

    from stratagem.engine.files import FileSet
    from stratagem.engine.local.database import Database
    from stratagem.engine.table import Table


class LocalEngine(Engine):
    """Evaluates tables with DuckDB, and Arrow functions in threads.

    Args:
        timezone: See `Engine`.
        spill_directory: Where data that exceeds the memory limit is kept temporarily.
        can_use_spark: Whether the caller handles `SparkRequiredError` by repeating the work on Spark.
    """

    name = "local"

    def __init__(self, timezone: str, spill_directory: Path, *, can_use_spark: bool = False) -> None:
        super().__init__(timezone)
        self.spill_directory: Path = spill_directory
        self._can_use_spark = can_use_spark

    @cached_property
    def database(self) -> Database:
        from stratagem.engine.local.database import Database

        return Database(self.spill_directory)

    def create_table(self, rows: pa.Table) -> Table:
        from stratagem.engine.local import scans

        return scans.scan_arrow(self, rows)

    def create_range(self, row_count: int, partition_count: int | None = None) -> Table:
        from stratagem.engine.local import scans

        return scans.scan_range(self, row_count, partition_count)

    def run_query(self, sql: str, tables: Mapping[str, Table]) -> Table:
        from stratagem.engine.local.query import run_query

        return run_query(self, sql, tables)

    def require_file_access(self, sizes: Mapping[str, int]) -> None:
        """The only process that reads the files has already listed them."""

    def read_parquet(self, files: FileSet, schema: pa.Schema) -> Table:
        from stratagem.engine.local.files.parquet import read_parquet

        return read_parquet(self, files)

    def read_json(self, files: FileSet) -> Table:
        from stratagem.engine.local.files.json_lines import read_json

        return read_json(self, files)

    def read_catalog_table(self, name: str) -> Table:
        raise self.build_unsupported_error(f"the table `{name}` of Spark's catalog")

    @property
    def task_buffer_bytes(self) -> int:
        return min(super().task_buffer_bytes, self.database.buffer_bytes // self.database.thread_count)

    def cache_table(self, table: Table) -> Table:
        return table.map_arrow(iter, table.schema)

    def choose_task_count(self, bucket_count: int) -> int:
        return bucket_count

    def close(self) -> None:
        if database := vars(self).pop("database", None):
            database.close()

    def build_unsupported_error(self, construct: str) -> Exception:
        """Return the error to raise for `construct`, which only Spark can evaluate."""
        reason = f"the local engine does not support {construct}"
        if self._can_use_spark:
            return SparkRequiredError(reason)
        return UnsupportedByEngineError(
            f"{reason}. Rewrite it, or set `engine: auto` so that Spark evaluates it."
        )

    def _read_directories(self, uris: list[str], schema: StructType) -> Table:
        from stratagem.engine.local import scans

        return scans.scan_directories(self, uris, schema)

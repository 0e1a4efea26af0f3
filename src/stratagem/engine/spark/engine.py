"""The Spark engine's entry points. PySpark is imported when the first table is created."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stratagem.engine.base import Engine
from stratagem.engine.spark.session import (
    PARTITIONS_PER_CORE,
    SHUFFLE_PARTITIONS_KEY,
    get_or_create_session,
    get_worker_python_settings,
    is_cluster,
)
from stratagem.errors import InputError
from stratagem.sql.quoting import quote_identifier
from stratagem.sql.types import VOID, StructType
from stratagem.storage.store import Store
from stratagem.storage.uris import escape_glob

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession

    from stratagem.engine.files import FileSet
    from stratagem.engine.table import Table

_TIMEZONE_KEY = "spark.sql.session.timeZone"
# Results or speed depend on these, so they are also applied to a session that the caller started.
_SQL_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    # Any other limit makes Spark measure the batch after every row, which doubles the cost of Arrow.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # Otherwise executors list the files, and one that cannot see them reports none.
    "spark.sql.sources.parallelPartitionDiscovery.threshold": str(2**31 - 1),
}


def _get_timezone_settings(zone: str) -> dict[str, str]:
    # In UTC, a Parquet timestamp with no offset can be read as an instant, which avoids converting every row.
    return {_TIMEZONE_KEY: zone, "spark.sql.parquet.inferTimestampNTZ.enabled": str(zone != "UTC").lower()}


class SparkEngine(Engine):
    """A Spark session with the project's SQL settings. The session starts on first use.

    Args:
        settings: Spark configuration, used only if no session is active.
        timezone: The project's IANA time zone.
        store: The store, which the driver and the executors must be able to access.
    """

    name = "spark"

    def __init__(
        self, settings: Mapping[str, str], timezone: str, store: Store, spill_directory: Path | None = None
    ) -> None:
        super().__init__(timezone)
        self.spill_directory = spill_directory
        self._settings = settings
        self._store = store
        self._original_settings: dict[str, str | None] = {}

    @cached_property
    def session(self) -> SparkSession:
        from stratagem.engine.spark import executors

        session = get_or_create_session(self._settings)
        settings = _SQL_SETTINGS | get_worker_python_settings(session) | _get_timezone_settings(self.timezone)
        executors.require_store_access(session, self._store)
        if is_cluster(session) and session.conf.get(SHUFFLE_PARTITIONS_KEY, None) is None:
            settings[SHUFFLE_PARTITIONS_KEY] = str(
                PARTITIONS_PER_CORE * executors.get_default_parallelism(session)
            )
        for key, value in settings.items():
            self._original_settings[key] = session.conf.get(key, None)
            session.conf.set(key, value)
        return session

    def wrap_frame(self, frame: DataFrame) -> Table:
        """Return `frame` as a table. This does not change the settings of its session."""
        from stratagem.engine.spark.table import SparkTable

        return SparkTable(self, frame)

    def create_table(self, rows: pa.Table) -> Table:
        from stratagem.engine.spark.types import to_spark_schema
        from stratagem.sql.arrow_types import from_arrow_schema

        return self.wrap_frame(
            self.session.createDataFrame(rows, to_spark_schema(from_arrow_schema(rows.schema)))
        )

    def create_range(self, row_count: int, partition_count: int | None = None) -> Table:
        return self.wrap_frame(self.session.range(row_count, numPartitions=partition_count))

    def run_query(self, sql: str, tables: Mapping[str, Table]) -> Table:
        from pyspark.errors import AnalysisException

        from stratagem.engine.spark.errors import describe_analysis_error
        from stratagem.engine.spark.table import get_frame

        # Common table expressions give the tables their names without leaving views in the user's session.
        common_tables = ", ".join(
            f"{quote_identifier(name)} AS (SELECT * FROM {{t{index}}})" for index, name in enumerate(tables)
        )
        frames = {f"t{index}": get_frame(table) for index, table in enumerate(tables.values())}
        body = sql.replace("{", "{{").replace("}", "}}") if tables else sql
        try:
            query = f"{'WITH ' * bool(tables)}{common_tables} SELECT * FROM (\n{body}\n)"
            result = self.wrap_frame(self.session.sql(query, None, **frames))
            # Spark Connect analyses a query only when its schema is requested.
            _ = result.schema
        except AnalysisException as error:
            columns = [name for table in tables.values() for name in table.columns]
            raise InputError(describe_analysis_error(error, "the query", columns)) from None
        return result

    def require_file_access(self, sizes: Mapping[str, int]) -> None:
        from stratagem.engine.spark import executors

        executors.require_file_access(self.session, sizes)

    def read_parquet(self, files: FileSet, schema: pa.Schema) -> Table:
        from stratagem.engine.spark.files import read_files

        return self.wrap_frame(read_files(self.session, files, schema))

    def read_json(self, files: FileSet) -> Table:
        from stratagem.engine.spark.files import read_files

        return self.wrap_frame(read_files(self.session, files, None))

    def read_catalog_table(self, name: str) -> Table:
        from pyspark.errors import AnalysisException

        try:
            self.session.catalog.refreshTable(name)
            return self.wrap_frame(self.session.table(name))
        except AnalysisException:
            raise InputError(
                f"Spark's catalog has no table `{name}`. Check the name, or add the `url` of its PostgreSQL."
            ) from None

    def choose_task_count(self, bucket_count: int) -> int:
        """Starting a Python task costs as much as reading one bucket, so each task takes several."""
        setting = self.session.conf.get(SHUFFLE_PARTITIONS_KEY) or ""
        target_count = max(2, int(setting) // 2, bucket_count // 16) if setting.isdecimal() else bucket_count
        return min(bucket_count, 1 << target_count.bit_length() - 1)

    def close(self) -> None:
        """Restore the session's original settings, since it may belong to the caller."""
        if session := vars(self).pop("session", None):
            for key, value in self._original_settings.items():
                session.conf.unset(key) if value is None else session.conf.set(key, value)

    def _set_timezone(self, timezone: str) -> None:
        self.session.conf.set(_TIMEZONE_KEY, timezone)
        self.timezone = timezone

    def _read_directories(self, uris: list[str], schema: StructType) -> Table:
        from stratagem.engine.spark.types import to_spark_schema

        stored_schema = StructType(field for field in schema if field.type != VOID)
        frame = self.session.read.schema(to_spark_schema(stored_schema)).parquet(*map(escape_glob, uris))
        table = self.wrap_frame(frame)
        return table if stored_schema == schema else table.cast_to_schema(schema)

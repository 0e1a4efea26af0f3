"""The embedded DuckDB database, and the execution of queries on it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from stratagem.engine.local.resources import Resources, get_engine_resources
from stratagem.engine.local.spill import SpillDirectory
from stratagem.errors import InputError
from stratagem.sql.translation.arrow_functions import ARROW_FUNCTIONS
from stratagem.sql.translation.values import DATA_ERROR_MARKER

type ViewFactory = Callable[[duckdb.DuckDBPyConnection, str], object]
"""Creates a temporary view with the given name on the given cursor."""

BATCH_ROW_COUNT = 2**16
_DATA_ERROR_PREFIXES = ("Conversion Error: ", "Out of Range Error: ")


class Database:
    """An in-memory DuckDB database that holds no tables. Any thread may run queries on it.

    The databases that are open on one machine with the same `spill_directory` share the cores and memory equally.
    Each adjusts its share when it starts a query.
    """

    def __init__(self, spill_directory: Path) -> None:
        self._resources = get_engine_resources()
        self._spill_directory = SpillDirectory(spill_directory)
        self._share = self._resources.get_share(self._spill_directory.count_processes())
        self._active_query_count = 0
        self._share_lock = RLock()
        self._connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "max_expression_depth": 100_000,
                "python_enable_replacements": False,
                "temp_directory": str(self._spill_directory.path / "duckdb"),
                **_get_limit_settings(self._share),
            }
        )
        self._connection.execute("SET GLOBAL TimeZone = 'UTC'")
        for name, (function, result_type) in ARROW_FUNCTIONS.items():
            self._connection.create_function(
                name,
                function,
                None,
                result_type,
                type=PythonUDFType.ARROW,
                null_handling=FunctionNullHandling.SPECIAL,
            )

    @property
    def thread_count(self) -> int:
        """How many cores the engine uses."""
        return self._share.core_count

    @property
    def buffer_bytes(self) -> int:
        """The size above which one intermediate Arrow result moves to disk."""
        # A buffer is concatenated into one batch, whose text columns have 32-bit offsets.
        return min(self._share.memory_bytes // 16, 2**30)

    def close(self) -> None:
        self._connection.close()
        self._spill_directory.close()

    def create_spill_directory(self) -> TemporaryDirectory[str]:
        """Return a directory that is deleted when nothing refers to it any more, or when the database closes."""
        return TemporaryDirectory(dir=self._spill_directory.path, ignore_cleanup_errors=True)

    @contextmanager
    def stream_query(self, sql: str, views: Mapping[str, ViewFactory]) -> Iterator[Iterator[pa.RecordBatch]]:
        """Run `sql`, which may refer to `views`, and yield an iterator over its result.

        Raises:
            InputError: An expression fails on a row's value.
        """
        with self._track_query(), closing(self._connection.cursor()) as cursor:
            for name, create_view in views.items():
                create_view(cursor, name)
            with _translate_data_errors():
                reader = cursor.sql(sql).to_arrow_reader(BATCH_ROW_COUNT)
            with closing(reader):
                yield _iter_batches(reader)

    @contextmanager
    def _track_query(self) -> Iterator[None]:
        with self._share_lock:
            # Resizing DuckDB's thread pool waits for its threads, which an open query may keep busy.
            if not self._active_query_count:
                self._update_share()
            self._active_query_count += 1
        try:
            yield
        finally:
            with self._share_lock:
                self._active_query_count -= 1

    def _update_share(self) -> None:
        share = self._resources.get_share(self._spill_directory.count_processes())
        if share != self._share:
            self._share = share
            for name, value in _get_limit_settings(share).items():
                self._connection.execute(f"SET GLOBAL {name} = '{value}'")


def _get_limit_settings(share: Resources) -> dict[str, str]:
    """Return DuckDB's limits. Half of the memory is left for Arrow buffers and functions."""
    return {"memory_limit": f"{share.memory_bytes // 2}B", "threads": str(share.core_count)}


def _iter_batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    with _translate_data_errors():
        yield from reader


@contextmanager
def _translate_data_errors() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        # An error in a stream passes through Arrow's C interface, which keeps only its text.
        first_line = str(error).partition("\n")[0]
        if message := first_line.partition(DATA_ERROR_MARKER)[2]:
            raise InputError(message) from None
        if first_line.startswith(_DATA_ERROR_PREFIXES):
            raise InputError(f"The expression fails on the data. {first_line.partition(': ')[2]}") from None
        raise

"""The catalog: the repositories of a project's metadata, its transactions and its locks.

A file in the store is invisible until one transaction publishes the record that refers to it.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import sqlalchemy as sa

from stratagem.catalog import database, tables
from stratagem.catalog.batches import BatchRepository
from stratagem.catalog.captures import CaptureRepository
from stratagem.catalog.copies import CopyRepository
from stratagem.catalog.directories import DirectoryRepository
from stratagem.catalog.executor import SqlExecutor
from stratagem.catalog.forgotten import ForgottenUserRepository
from stratagem.catalog.live_metrics import LiveMetricsRepository
from stratagem.catalog.migrations import JOURNAL_FORMAT, migrate_catalog
from stratagem.catalog.partitions import PartitionRepository
from stratagem.catalog.runs import RunRepository
from stratagem.catalog.scores import ScoreRepository
from stratagem.catalog.snapshots import SnapshotRepository
from stratagem.catalog.steps import StepRepository
from stratagem.catalog.writes import WriteRepository
from stratagem.spec.settings import Settings
from stratagem.storage.store import Store


class Repositories:
    """One repository for each subject of the catalog. They all run their statements through one executor."""

    def __init__(self, executor: SqlExecutor) -> None:
        self._executor = executor
        self.batches = BatchRepository(executor)
        self.captures = CaptureRepository(executor)
        self.copies = CopyRepository(executor)
        self.directories = DirectoryRepository(executor)
        self.forgotten = ForgottenUserRepository(executor)
        self.live_metrics = LiveMetricsRepository(executor)
        self.partitions = PartitionRepository(executor)
        self.runs = RunRepository(executor)
        self.scores = ScoreRepository(executor)
        self.snapshots = SnapshotRepository(executor)
        self.steps = StepRepository(executor)
        self.writes = WriteRepository(executor)

    @contextmanager
    def begin_transaction(self) -> Iterator[Repositories]:
        """Yield repositories whose changes commit together when the block ends, or not at all."""
        with self._executor.begin_transaction() as transaction:
            yield Repositories(transaction)


class Catalog(Repositories):
    """An open catalog. Outside `begin_transaction`, each method of a repository is its own transaction."""

    def __init__(
        self, settings: Settings, store: Store | None = None, after_publish: Callable[[], None] | None = None
    ) -> None:
        """Open the catalog, and create or migrate its tables if necessary.

        Args:
            settings: The project's settings, which name the database.
            store: The store whose directories are recorded as they are published.
            after_publish: Called after each transaction that has added a record that may refer to the store.

        Raises:
            InputError: If the database belongs to another project, or a newer release wrote it.
            UnreachableError: If PostgreSQL cannot be used.
        """
        self._engine = database.connect_database(settings, "catalog")
        super().__init__(SqlExecutor(self._engine, store, after_publish))
        with self.acquire_mutex("catalog schema"):
            self.id = migrate_catalog(self._executor)

    def close(self) -> None:
        self._engine.dispose()

    def is_empty(self) -> bool:
        """Return whether the catalog has no captures, no runs and no writes to the store."""
        key_columns = (tables.store_writes.c.id, tables.captures.c.source, tables.runs.c.id)
        return not any(self._executor.fetch_rows(sa.select(column).limit(1)) for column in key_columns)

    def predates_journal(self) -> bool:
        """Return whether the catalog was created in a format that did not record its writes to the store."""
        first_version: int = self._executor.fetch_scalar(sa.select(sa.func.min(tables.formats.c.version)))
        return first_version < JOURNAL_FORMAT

    def acquire_mutex(self, name: str) -> AbstractContextManager[None]:
        """Hold the lock `name`, which excludes all processes on any host that use this catalog. Not reentrant."""
        return database.acquire_mutex(self._engine, name)

    def acquire_read_write_lock(self, name: str, *, exclusive: bool = False) -> AbstractContextManager[None]:
        """Hold the lock `name`, which admits any number of shared holders or one `exclusive` holder."""
        return database.acquire_read_write_lock(self._engine, name, exclusive)

    def is_locked(self, name: str) -> bool:
        """Return whether any process holds the mutex `name`."""
        return database.is_locked(self._engine, name)

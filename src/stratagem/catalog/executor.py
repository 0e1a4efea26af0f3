"""Executes the repositories' SQL statements, and publishes the store directories that new records refer to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa

from stratagem.catalog import database, tables
from stratagem.storage.directories import count_data_files
from stratagem.storage.references import StoredRecord
from stratagem.storage.store import Store


@dataclass(frozen=True)
class SqlExecutor:
    """Runs each statement in its own transaction, or in the shared one if `begin_transaction` yielded it."""

    engine: sa.Engine
    store: Store | None = None
    """The store whose directories are recorded in `store_directories` as they are published."""
    after_publish: Callable[[], None] | None = None
    """Called after the commit of each transaction that has published a record."""
    connection: sa.Connection | None = None
    """The connection of the open transaction, if there is one."""
    _published_records: list[StoredRecord] = field(default_factory=list)

    @contextmanager
    def begin_transaction(self) -> Iterator[SqlExecutor]:
        """Yield an executor whose statements commit together. A nested call joins the open transaction."""
        if self.connection is not None:
            yield self
            return
        database.require_locks_held(self.engine)
        records: list[StoredRecord] = []
        with self.engine.begin() as connection:
            transaction = replace(self, connection=connection, _published_records=records)
            yield transaction
            transaction._record_directories(records)
        if records and self.after_publish:
            self.after_publish()

    def fetch_rows(self, query: sa.Executable) -> Sequence[Any]:
        if self.connection is not None:
            return self.connection.execute(query).all()
        with self.engine.connect() as connection:
            return connection.execute(query).all()

    def fetch_scalars(self, query: sa.Executable) -> list[Any]:
        """Return the first column of each row."""
        return [row[0] for row in self.fetch_rows(query)]

    def fetch_scalar(self, query: sa.Executable) -> Any:
        """Return the first column of the first row, or None if there are no rows."""
        return next(iter(self.fetch_scalars(query)), None)

    def execute(self, statement: sa.Executable, parameters: Sequence[dict[str, Any]] | None = None) -> None:
        """Execute `statement` once, or once for each item of `parameters` if that is given."""
        if parameters is None or parameters:
            with self.begin_transaction() as transaction:
                assert transaction.connection is not None
                transaction.connection.execute(statement, parameters)

    def insert_if_absent(self, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
        """Insert the `rows` whose primary key is new. If two processes did the same work, the first row stays."""
        from sqlalchemy.dialects import postgresql, sqlite

        insert = sqlite.insert if self.engine.dialect.name == "sqlite" else postgresql.insert
        self.execute(insert(table).on_conflict_do_nothing(), rows)

    @contextmanager
    def publish_records(self, records: Iterable[StoredRecord]) -> Iterator[SqlExecutor]:
        """Yield the transaction in which to insert `records`. Its commit also lists their directories."""
        with self.begin_transaction() as transaction:
            yield transaction
            transaction._published_records.extend(records)

    def _record_directories(self, records: Sequence[StoredRecord]) -> None:
        if records and self.store:
            paths = {
                path
                for record in records
                for path in record.list_directories() | record.list_model_directories()
            }
            counts = {path: count_data_files(names) for path, names in self.store.list_files(paths).items()}
            rows = [{"path": path, "file_count": count} for path, count in counts.items() if count]
            self.insert_if_absent(tables.store_directories, rows)


class Repository:
    """The base of the classes that each own the SQL statements for one subject."""

    def __init__(self, executor: SqlExecutor) -> None:
        self._executor = executor

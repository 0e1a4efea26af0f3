"""Connections to SQLite or PostgreSQL, and locks that hold between the processes that share one."""

import fcntl
import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout

from stratagem.errors import InputError, UnreachableError
from stratagem.spec.settings import DatabaseComponent, Settings

# The server's timeouts must not end a lock or the wait for one. Keepalives release the locks of a lost host.
_LOCK_SESSION_SETTINGS = (
    "idle_in_transaction_session_timeout = 0",
    "statement_timeout = 0",
    "lock_timeout = 0",
    "tcp_keepalives_idle = 60",
    "tcp_keepalives_interval = 10",
    "tcp_keepalives_count = 6",
)
_lock_connections: dict[Any, sa.Engine] = {}
"""The DBAPI connections that hold a lock, with the engine of each."""
_owner_table = sa.Table("project", sa.MetaData(), sa.Column("name", sa.Text, primary_key=True))


def connect_database(settings: Settings, component: DatabaseComponent) -> sa.Engine:
    """Return an engine on the database of `component`, creating its SQLite file or PostgreSQL schema if necessary.

    Raises:
        InputError: If the database belongs to another project.
        UnreachableError: If PostgreSQL cannot be used.
    """
    settings.create_home()
    engine = sa.create_engine(settings.get_database_url(component), **get_engine_options(settings))
    if settings.database is None:
        with acquire_mutex(engine, f"connect {component}"), engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        return engine
    try:
        with acquire_mutex(engine, f"connect {component}"), engine.begin() as connection:
            # `IF NOT EXISTS` would need the right to create schemas even if they all exist.
            if not sa.inspect(connection).has_schema(f"stratagem_{component}"):
                connection.exec_driver_sql(f"CREATE SCHEMA stratagem_{component}")
            if component == "catalog" and settings.project:
                _claim_database(connection, settings.project)
    except sa.exc.DBAPIError as error:
        reason = str(error.orig).strip().partition("\n")[0]
        raise UnreachableError(
            f"The project's database cannot be used: {reason}. Check `database`, or STRATAGEM_DATABASE."
        ) from None
    return engine


def _claim_database(connection: sa.Connection, project: str) -> None:
    """Record `project` as the database's only owner. Two projects would read each other's captures."""
    _owner_table.create(connection, checkfirst=True)
    if (owner := connection.scalar(_owner_table.select())) is None:
        connection.execute(_owner_table.insert().values(name=project))
    elif owner != project:
        raise InputError(
            f"This database belongs to the project `{owner}`. Give `{project}` one of its own in `database`, "
            "or STRATAGEM_DATABASE. If the project was only renamed, run: DELETE FROM stratagem_catalog.project"
        )


def get_engine_options(settings: Settings) -> dict[str, Any]:
    """Return the options of `create_engine`. The pool is unbounded, since each held lock uses a connection."""
    return (
        {"pool_pre_ping": True, "max_overflow": -1, "connect_args": {"connect_timeout": 20}}
        if settings.database
        else {"connect_args": {"timeout": 60}}
    )


@contextmanager
def acquire_mutex(engine: sa.Engine, name: str) -> Iterator[None]:
    """Wait for the lock `name` and hold it. It is not reentrant, and is released if its process dies."""
    if engine.dialect.name == "sqlite":
        with _create_file_lock(engine, name).acquire(poll_interval=0.005):
            yield
    else:
        with _open_lock_connection(engine) as connection:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_hash_lock_name(name))))
            yield


@contextmanager
def acquire_read_write_lock(engine: sa.Engine, name: str, exclusive: bool) -> Iterator[None]:
    """Wait for the lock `name` and hold it, in shared or `exclusive` mode.

    An exclusive request does not block later shared ones. Otherwise a holder's own workers would deadlock behind it.
    """
    if engine.dialect.name == "sqlite":
        (path := _get_lock_path(engine, name)).parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield
    else:
        with _open_lock_connection(engine) as connection:
            if not exclusive:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(_hash_lock_name(name))))
            while exclusive and not connection.scalar(
                sa.select(sa.func.pg_try_advisory_xact_lock(_hash_lock_name(name)))
            ):
                time.sleep(0.1)
            yield


@contextmanager
def _open_lock_connection(engine: sa.Engine) -> Iterator[sa.Connection]:
    with engine.begin() as connection:
        connection.exec_driver_sql("; ".join(f"SET LOCAL {setting}" for setting in _LOCK_SESSION_SETTINGS))
        _lock_connections[dbapi_connection := connection.connection.dbapi_connection] = engine
        try:
            yield connection
        finally:
            _lock_connections.pop(dbapi_connection, None)


def require_locks_held(engine: sa.Engine) -> None:
    """Raise the driver's error if a connection of `engine` that holds a lock has been lost.

    A restart of PostgreSQL releases every lock, and data that was written under one must then not be published.
    """
    for connection in [candidate for candidate, owner in list(_lock_connections.items()) if owner is engine]:
        try:
            connection.cursor().execute("SELECT 1")
        except Exception:
            # A later transaction must still be able to record the failure.
            _lock_connections.clear()
            raise


def is_locked(engine: sa.Engine, name: str) -> bool:
    """Return whether any process holds the mutex `name`."""
    if engine.dialect.name != "sqlite":
        with engine.begin() as connection:
            return not connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(_hash_lock_name(name))))
    try:
        with _create_file_lock(engine, name).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _create_file_lock(engine: sa.Engine, name: str) -> FileLock:
    return FileLock(_get_lock_path(engine, name))


def _get_lock_path(engine: sa.Engine, name: str) -> Path:
    return Path(str(engine.url.database)).parent / "locks" / f"{_hash_lock_name(name):x}"


def _hash_lock_name(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])

"""Direct SQL on a catalog, for tests that inspect its tables or imitate another format."""

from contextlib import contextmanager

from stratagem.catalog.database import connect_database


@contextmanager
def connect_to_catalog(workspace):
    """Yield a connection in a transaction, which commits when the block ends."""
    engine = connect_database(workspace.settings, "catalog")
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()

"""The catalog's half of the store journal: the id of each write, and the store that was last written."""

from collections.abc import Collection
from dataclasses import asdict, dataclass

import sqlalchemy as sa

from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import store_location, store_writes


@dataclass(frozen=True)
class StoreLocation:
    """Where the catalog last wrote."""

    store: str
    """The store's root."""
    home: str
    """The project's `home`."""
    write_id: str | None
    """None if the location was recorded without a write."""


class WriteRepository(Repository):
    """Reads and records the writes that `StoreJournal` compares with the store's markers."""

    def list_write_ids(self, candidates: Collection[str] | None = None) -> set[str]:
        """Return the recorded ids among `candidates`, or by default all of them."""
        query = sa.select(store_writes.c.id)
        if candidates is not None:
            query = query.where(store_writes.c.id.in_(candidates))
        return set(self._executor.fetch_scalars(query))

    def create_writes(self, write_ids: Collection[str]) -> None:
        self._executor.insert_if_absent(store_writes, [{"id": write_id} for write_id in write_ids])

    def find_location(self) -> StoreLocation | None:
        rows = self._executor.fetch_rows(sa.select(store_location))
        return StoreLocation(rows[0].store, rows[0].home, rows[0].write_id) if rows else None

    def update_location(self, location: StoreLocation) -> None:
        with self._executor.begin_transaction() as transaction:
            transaction.execute(store_location.delete())
            transaction.execute(store_location.insert().values(asdict(location)))

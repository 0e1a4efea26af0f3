"""The catalog's list of forgotten users. It holds hashes of their ids, never the ids."""

import time
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import forgotten, forgotten_ids


class ForgottenId(NamedTuple):
    """The hash of a forgotten user's id under one `user` expression. It still applies after `user` is edited."""

    source: str
    expression: str
    hash: int


class ForgottenUserRepository(Repository):
    """Reads and writes the hashes that apply to every source, and the `ForgottenId` records of each source."""

    def list_hashes(self) -> set[int]:
        """Return the hashes that apply to every source."""
        return set(self._executor.fetch_scalars(sa.select(forgotten.c.hash)))

    def list_ids(self, source: str | None = None) -> list[ForgottenId]:
        """Return the forgotten ids of `source`, or by default of all sources."""
        query = sa.select(forgotten_ids)
        if source is not None:
            query = query.filter_by(source=source)
        return [ForgottenId(*row) for row in self._executor.fetch_rows(query)]

    def find_last_erasure_time(self) -> float | None:
        """Return when the latest erasure finished, in seconds since the epoch, or None if none has."""
        erased_at: float | None = self._executor.fetch_scalar(sa.select(sa.func.max(forgotten.c.erased)))
        return erased_at

    def create_hashes(self, hashes: Collection[int]) -> None:
        self._executor.insert_if_absent(forgotten, [{"hash": value} for value in hashes])

    def create_ids(self, ids: Collection[ForgottenId]) -> None:
        self._executor.insert_if_absent(forgotten_ids, [forgotten_id._asdict() for forgotten_id in ids])

    def mark_erased(self, hashes: Collection[int]) -> None:
        """Record that the erasure of `hashes` has finished now. Those that are not listed yet are added."""
        statement = forgotten.update().where(forgotten.c.hash == sa.bindparam("user_hash"))
        with self._executor.begin_transaction() as transaction:
            ForgottenUserRepository(transaction).create_hashes(hashes)
            transaction.execute(
                statement.values(erased=time.time()), [{"user_hash": value} for value in hashes]
            )

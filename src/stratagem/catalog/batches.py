"""The catalog's records of the batches in which each source's facts are stored."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import batches
from stratagem.storage.batches import Batch


@dataclass(frozen=True)
class BatchEntry:
    """A batch, and the captures that it belongs to: those with `added_in <= number < removed_in`."""

    source: str
    added_in: int
    removed_in: int | None
    """None while the batch belongs to the latest capture."""
    batch: Batch

    @property
    def path(self) -> str:
        return self.batch.table.path

    def is_in_capture(self, number: int) -> bool:
        return self.added_in <= number and (self.removed_in is None or number < self.removed_in)


class BatchRepository(Repository):
    """Reads and writes `Batch` records. A `number` is that of a capture of the batch's source."""

    def list_batches(self, source: str, number: int) -> list[Batch]:
        """Return the batches of a capture, from oldest to newest."""
        query = sa.select(batches.c.batch).where(_is_in_capture(source, number))
        documents = self._executor.fetch_scalars(query.order_by(batches.c.added_in, batches.c.path))
        return list(map(Batch.model_validate, documents))

    def list_paths(self, source: str, number: int) -> set[str]:
        """Return the directories of the batches of a capture."""
        return set(
            self._executor.fetch_scalars(sa.select(batches.c.path).where(_is_in_capture(source, number)))
        )

    def list_entries(self) -> list[BatchEntry]:
        """Return the batches of all sources and captures, including those that were merged or replaced."""
        return [
            BatchEntry(row.source, row.added_in, row.removed_in, Batch.model_validate(row.batch))
            for row in self._executor.fetch_rows(sa.select(batches))
        ]

    def create_batches(self, source: str, number: int, new_batches: Sequence[Batch]) -> None:
        """Publish `new_batches` as part of capture `number` and of later ones."""
        key = {"source": source, "added_in": number}
        rows = [
            key | {"path": batch.table.path, "batch": batch.model_dump(mode="json")} for batch in new_batches
        ]
        with self._executor.publish_records(new_batches) as transaction:
            transaction.execute(batches.insert(), rows)

    def mark_removed(self, paths: Collection[str], number: int) -> None:
        """Exclude the batches in `paths` from capture `number` and later ones. Earlier captures keep them."""
        self._executor.execute(batches.update().where(batches.c.path.in_(paths)).values(removed_in=number))

    def decrement_row_counts(self, path: str, counts_by_file: Mapping[str, int]) -> None:
        """Subtract `counts_by_file`, whose keys are paths in the store, from the files of the batch in `path`."""
        with self._executor.begin_transaction() as transaction:
            batch = transaction.fetch_scalar(sa.select(batches.c.batch).filter_by(path=path))
            files = [
                file | {"rows": file["rows"] - counts_by_file.get(file["path"], 0)} for file in batch["files"]
            ]
            transaction.execute(batches.update().filter_by(path=path).values(batch=batch | {"files": files}))

    def delete_batches(self, paths: Collection[str]) -> None:
        statement = batches.delete().where(batches.c.path == sa.bindparam("directory"))
        self._executor.execute(statement, [{"directory": path} for path in paths])


def _is_in_capture(source: str, number: int) -> sa.ColumnElement[bool]:
    return sa.and_(
        batches.c.source == source,
        batches.c.added_in <= number,
        batches.c.removed_in.is_(None) | (batches.c.removed_in > number),
    )

"""Creates the catalog's tables, and migrates those of an older format."""

from uuid import uuid4

import sqlalchemy as sa
from pydantic import BaseModel

from stratagem.catalog import tables
from stratagem.catalog.executor import SqlExecutor
from stratagem.errors import InputError
from stratagem.storage.references import ModelUri, StoredRecord, StorePath
from stratagem.storage.store import TableRef

FORMAT_VERSION = 3
"""The version of the tables, of the JSON in them, and of the layout of the files that they list."""
JOURNAL_FORMAT = 3
"""The first format that records each write to the store."""


def migrate_catalog(executor: SqlExecutor) -> str:
    """Create the tables or migrate them to `FORMAT_VERSION`, in one transaction, and return the catalog's id.

    Raises:
        InputError: If a newer release wrote the catalog.
    """
    with executor.begin_transaction() as transaction:
        assert transaction.connection is not None
        tables.formats.create(transaction.connection, checkfirst=True)
        stored_version = transaction.fetch_scalar(sa.select(sa.func.max(tables.formats.c.version)))
        if stored_version is None or stored_version < FORMAT_VERSION:
            tables.metadata.create_all(transaction.connection)
            if stored_version is not None:
                _migrate_to_format_3(transaction)
            transaction.execute(tables.formats.insert().values(version=FORMAT_VERSION))
        elif stored_version > FORMAT_VERSION:
            raise InputError(
                f"This project's store has format {stored_version}, and this Stratagem reads up to "
                f"{FORMAT_VERSION}. Upgrade Stratagem."
            )
        catalog_id: str | None = transaction.fetch_scalar(sa.select(tables.identity))
        if catalog_id is None:
            catalog_id = uuid4().hex
            transaction.execute(tables.identity.insert().values(id=catalog_id))
    return catalog_id


class _Format2Source(BaseModel):
    path: StorePath | tuple[StorePath, ...] | None = None


class _Format2Project(BaseModel):
    sources: dict[str, _Format2Source] = {}


class _Format2Document(BaseModel):
    spec: _Format2Project


class _Format2Record(BaseModel, StoredRecord, frozen=True):
    """The fields through which any record of format 1 or 2 refers to the store.

    A migration does not use the current record classes, since those change with later formats.
    """

    table: TableRef | None = None
    dataset: TableRef | None = None
    model: StorePath | None = None
    control: StorePath | None = None
    provenance: _Format2Record | None = None
    model_uri: ModelUri | None = None
    copies: dict[str, _Format2Record] = {}
    project: _Format2Document | None = None
    members: TableRef | int | None = None
    """A table in a capture, and a count in a snapshot."""


def _migrate_to_format_3(transaction: SqlExecutor) -> None:
    """Fill `store_directories` and `forgotten_ids` from the records of format 1 or 2."""
    pruned_run_ids = sa.select(tables.marks.c.run).filter_by(mark="pruned")
    latest_captures = {
        row.source: row.capture
        for row in transaction.fetch_rows(tables.captures.select().order_by(tables.captures.c.number))
    }
    queries = [
        sa.select(tables.copies.c["copy"]),
        sa.select(tables.snapshots.c.snapshot),
        sa.select(tables.scores.c.scored),
        sa.select(tables.steps.c.output),
        sa.select(tables.runs.c.pin).where(tables.runs.c.id.not_in(pruned_run_ids)),
    ]
    documents = [document for query in queries for document in transaction.fetch_scalars(query)]
    file_counts: dict[str, int | None] = {
        path: None
        for record in map(_Format2Record.model_validate, [*documents, *latest_captures.values()])
        for path in record.list_directories() | record.list_model_directories()
    }
    file_counts |= {
        row.path: len(row.batch["files"]) for row in transaction.fetch_rows(tables.batches.select())
    }
    transaction.insert_if_absent(
        tables.store_directories, [{"path": path, "file_count": count} for path, count in file_counts.items()]
    )

    hashes = transaction.fetch_scalars(sa.select(tables.forgotten.c.hash))
    for source, capture in latest_captures.items():
        key = {"source": source, "expression": capture["meaning"]["user"]}
        transaction.insert_if_absent(tables.forgotten_ids, [key | {"hash": value} for value in hashes])

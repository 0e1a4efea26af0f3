"""The catalog's cache of copies of the sources that are used as whole tables."""

from collections.abc import Collection

import sqlalchemy as sa

from stratagem.catalog.captures import SourceCopy
from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import copies

_COPY = copies.c["copy"]


class CopyRepository(Repository):
    """Reads and writes `SourceCopy` records, by the fingerprint of the source's files and options."""

    def find_copy(self, fingerprint: str) -> SourceCopy | None:
        document = self._executor.fetch_scalar(sa.select(_COPY).filter_by(fingerprint=fingerprint))
        return None if document is None else SourceCopy.model_validate(document)

    def list_copies(self) -> dict[str, SourceCopy]:
        """Return all cached copies, by fingerprint."""
        rows = self._executor.fetch_rows(sa.select(copies.c.fingerprint, _COPY))
        return {fingerprint: SourceCopy.model_validate(document) for fingerprint, document in rows}

    def create_copy(self, fingerprint: str, copy: SourceCopy) -> None:
        """Publish `copy`. If `fingerprint` has a copy already, that one stays."""
        with self._executor.publish_records([copy]) as transaction:
            transaction.insert_if_absent(
                copies, [{"fingerprint": fingerprint, "copy": copy.model_dump(mode="json")}]
            )

    def delete_copies(self, fingerprints: Collection[str]) -> None:
        statement = copies.delete().where(copies.c.fingerprint == sa.bindparam("key"))
        self._executor.execute(statement, [{"key": fingerprint} for fingerprint in fingerprints])

    def delete_by_directory(self, paths: Collection[str]) -> None:
        """Delete the records of the copies whose tables are in `paths`."""
        self._executor.execute(copies.delete().where(_COPY[("table", "path")].as_string().in_(paths)))

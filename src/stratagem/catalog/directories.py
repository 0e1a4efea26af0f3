"""The catalog's list of the store's published directories, by which missing files are detected."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import store_directories


@dataclass(frozen=True)
class PublishedDirectory:
    path: str
    """Relative to the store."""
    file_count: int | None
    """The number of data files at publication. None if an older format published it without a count."""
    is_lost: bool
    """Whether the user has confirmed that its files are lost."""


class DirectoryRepository(Repository):
    """Reads and updates the list. A directory joins it when a record that refers to it is published."""

    def list_directories(self, paths: Collection[str] | None = None) -> list[PublishedDirectory]:
        """Return the published directories among `paths`, or by default all of them."""
        query = sa.select(store_directories)
        if paths is not None:
            query = query.where(store_directories.c.path.in_(paths))
        return [
            PublishedDirectory(row.path, row.file_count, row.is_lost)
            for row in self._executor.fetch_rows(query)
        ]

    def find_any_path(self) -> str | None:
        """Return the path of an arbitrary published directory, or None if there is none."""
        path: str | None = self._executor.fetch_scalar(sa.select(store_directories.c.path).limit(1))
        return path

    def mark_lost(self, paths: Collection[str]) -> None:
        statement = store_directories.update().where(store_directories.c.path == sa.bindparam("directory"))
        self._executor.execute(statement.values(is_lost=True), [{"directory": path} for path in paths])

    def delete_directories(self, paths: Collection[str]) -> None:
        """Remove `paths` from the list. Their files are not deleted."""
        statement = store_directories.delete().where(store_directories.c.path == sa.bindparam("directory"))
        self._executor.execute(statement, [{"directory": path} for path in paths])

"""Detects a catalog and a store that have diverged, as after one of them was copied, restored or replaced.

Each write gets an id, which is committed to the catalog and then created in the store as the marker file
`catalogs/<catalog id>.<write id>`. In that order, a killed process leaves no marker that its catalog lacks. So a
marker that the catalog lacks was written through another catalog, or through a later state of this one.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from stratagem.catalog.catalog import Catalog
from stratagem.catalog.writes import StoreLocation
from stratagem.errors import InputError
from stratagem.spec.settings import Settings
from stratagem.storage.directories import parse_model_directory
from stratagem.storage.store import Store
from stratagem.storage.uris import is_local, strip_file_scheme

_MARKER_DIRECTORY = "catalogs"
_LOCK_NAME = "store journal"


@dataclass(frozen=True)
class StoreJournal:
    """Records each write in both the catalog and the store, and compares the two records."""

    catalog: Catalog
    store: Store
    settings: Settings

    def record_write(self, write_id: str | None = None) -> None:
        """Record that the store is about to change, or that the catalog has published a change to it.

        Args:
            write_id: The name of the directory that is about to be written, if there is one.
        """
        with self.catalog.acquire_mutex(_LOCK_NAME):
            self._validate_location()
            self._write_marker(write_id or uuid4().hex)

    def take_over(self, directories: Collection[str]) -> None:
        """Make this catalog the store's only owner, and adopt `directories`, which it does not refer to."""
        with self.catalog.acquire_mutex(_LOCK_NAME):
            self.catalog.writes.create_writes([path.rpartition("/")[2] for path in directories])
            self._write_marker(uuid4().hex)
            for name in self.find_unknown_markers():
                self._delete_marker(name)

    def find_unknown_markers(self) -> list[str]:
        """Return the names of the markers that this catalog did not write."""
        names = self.store.list_names(_MARKER_DIRECTORY)
        return sorted(names - self._select_known_markers(names) - {self.catalog.id})

    def find_other_catalogs(self) -> list[str]:
        """Return the ids of the other catalogs that have written to the store."""
        ids = {name.partition(".")[0] for name in self.store.list_names(_MARKER_DIRECTORY)}
        return sorted(ids - {self.catalog.id})

    def is_catalog_stale(self) -> bool:
        """Return whether a copy or a later state of this catalog has made a write that this one has not seen."""
        return any(name.startswith(f"{self.catalog.id}.") for name in self.find_unknown_markers())

    def validate_location(self) -> None:
        """Raise `InputError` if the catalog is in PostgreSQL, and its files are in a different store."""
        if self.settings.database is not None:
            with self.catalog.acquire_mutex(_LOCK_NAME):
                self._validate_location()

    def _validate_location(self) -> None:
        # A SQLite catalog is copied and moved with its project, so a new path is not a conflict.
        if self.settings.database is None:
            return
        if (location := self.catalog.writes.find_location()) is None:
            if self._has_catalog_files(self.store):
                self._save_location(None)
            elif (root := self._infer_root()) and root != self.store.root and self._is_separate(root):
                raise self._create_location_error(root)
            elif self.catalog.directories.find_any_path():
                raise InputError(
                    "All the files of the catalog in `database` (or STRATAGEM_DATABASE) are missing from the store "
                    f"{self.store.root}. If another checkout uses this database, set `store` to that checkout's "
                    "store, or use another database. If the files are lost, run `stratagem repair --take-over`, "
                    "then `stratagem snapshot --rebuild` and `stratagem run`."
                )
            return
        if location.store == self.store.root:
            return
        # A checkout that was copied with its store has the last write too, but the original store still exists.
        is_other_home = location.home != str(self.settings.home)
        if not self._has_write(location.write_id) or (is_other_home and self._is_separate(location.store)):
            raise self._create_location_error(location.store)

    def _create_location_error(self, root: str) -> InputError:
        return InputError(
            f"The catalog in `database` (or STRATAGEM_DATABASE) keeps its files in {root}, but this "
            f"project's store is {self.store.root}. To share the project, set `store` to {root}. "
            "For an independent project, use another database. If the store has moved, move all of its "
            f"files to {self.store.root}; if it is lost, run `stratagem repair --take-over`."
        )

    def _infer_root(self) -> str | None:
        """Return the store's root as the latest model's URI shows it. Formats 1 and 2 record no location."""
        uri = self.catalog.steps.find_latest_model_uri()
        if uri and (directory := parse_model_directory(uri)):
            return strip_file_scheme(uri.partition(f"/{directory}")[0])
        return None

    def _has_write(self, write_id: str | None) -> bool:
        """Return whether the store has the write `write_id`, or a later one."""
        if write_id is None:
            return self._has_catalog_files(self.store)
        return (
            f"{self.catalog.id}.{write_id}" in self.store.list_names(_MARKER_DIRECTORY)
            or self.is_catalog_stale()
        )

    def _has_catalog_files(self, store: Store) -> bool:
        if self.catalog.id in store.list_names(_MARKER_DIRECTORY):
            return True
        # Format 1 has no markers.
        path = self.catalog.directories.find_any_path()
        return path is not None and bool(store.list_names(path))

    def _is_separate(self, root: str) -> bool:
        """Return whether `root` has this catalog's files, and is not another path to our own store."""
        other_store = Store(root)
        try:
            if not self._has_catalog_files(other_store):
                return False
            if not self._has_catalog_files(self.store):
                return True
            if is_local(root) and is_local(self.store.root) and Path(root).samefile(self.store.root):
                return False
        except OSError, InputError:
            return False
        # Two mounts of one network file system have different device numbers.
        with self.store.open_scratch() as scratch:
            scratch.create_file("probe").close()
            return not other_store.list_names(scratch.root.removeprefix(self.store.get_uri("")))

    def _write_marker(self, write_id: str) -> None:
        names = self.store.list_names(_MARKER_DIRECTORY)
        self.catalog.writes.create_writes([write_id])
        for name in {self.catalog.id, f"{self.catalog.id}.{write_id}"} - names:
            self.store.create_file(f"{_MARKER_DIRECTORY}/{name}").close()
        self._save_location(write_id)
        # A catalog that has the new id also has every earlier one, so their markers are redundant.
        for name in self._select_known_markers(names):
            self._delete_marker(name)

    def _select_known_markers(self, names: Collection[str]) -> set[str]:
        write_ids = self.catalog.writes.list_write_ids([name.partition(".")[2] for name in names])
        return {f"{self.catalog.id}.{write_id}" for write_id in write_ids}

    def _delete_marker(self, name: str) -> None:
        filesystem, path = self.store.resolve_path(f"{_MARKER_DIRECTORY}/{name}")
        # A copy of the catalog has its own locks, and may have deleted it first.
        with suppress(FileNotFoundError):
            filesystem.delete_file(path)

    def _save_location(self, write_id: str | None) -> None:
        self.catalog.writes.update_location(StoreLocation(self.store.root, str(self.settings.home), write_id))

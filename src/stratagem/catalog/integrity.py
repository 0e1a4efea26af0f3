"""Finds the directories that the catalog refers to and the store lacks, and a store whose catalog is missing."""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from stratagem.catalog.catalog import Catalog
from stratagem.catalog.journal import StoreJournal
from stratagem.errors import InputError
from stratagem.spec.project import ProjectSpec
from stratagem.storage.directories import count_data_files, get_prefix
from stratagem.storage.store import Store

logger = logging.getLogger(__name__)

_DESCRIPTION_BY_PREFIX = {"datasets": "data sets", "copies": "copies of tables", "mlflow": "MLflow's models"}


class MissingDataError(InputError):
    """The store lacks files that the catalog refers to, or the catalog of a store is missing."""


@dataclass(frozen=True)
class MissingDirectories:
    """The published directories that the store lacks."""

    paths: frozenset[str] = frozenset()
    """Every directory that is absent, or that lacks a data file."""
    unconfirmed_paths: frozenset[str] = frozenset()
    """Those whose loss the user has not confirmed."""
    is_whole_store: bool = False


def find_missing_directories(catalog: Catalog, store: Store) -> MissingDirectories:
    """Return the published directories that `store` lacks, wholly or in part."""
    directories = catalog.directories.list_directories()
    files = store.list_files([directory.path for directory in directories])
    incomplete_paths = {
        directory.path
        for directory in directories
        if not _is_complete(files[directory.path], directory.file_count)
    }
    if not incomplete_paths:
        return MissingDirectories()
    # Read the list again, since a concurrent `prune` deletes a directory's row before its files.
    missing = [
        directory
        for directory in catalog.directories.list_directories()
        if directory.path in incomplete_paths
    ]
    return MissingDirectories(
        paths=frozenset(directory.path for directory in missing),
        unconfirmed_paths=frozenset(directory.path for directory in missing if not directory.is_lost),
        is_whole_store=not any(files.values()),
    )


def find_incomplete_directories(catalog: Catalog, store: Store, paths: Collection[str]) -> set[str]:
    """Return those of `paths` that are absent or lack a data file, whether or not the catalog lists them."""
    counts = {
        directory.path: directory.file_count for directory in catalog.directories.list_directories(paths)
    }
    return {
        path for path, names in store.list_files(paths).items() if not _is_complete(names, counts.get(path))
    }


def find_sources_with_missing_facts(
    catalog: Catalog, project: ProjectSpec, paths: Collection[str]
) -> list[str]:
    """Return the names of the project's sources whose latest capture needs any of `paths`."""

    def get_paths(source: str) -> set[str]:
        if (capture := catalog.captures.find_capture(source)) is None:
            return set()
        return capture.list_directories() | catalog.batches.list_paths(source, capture.number)

    return [
        source for source in project.captured_sources if paths and not get_paths(source).isdisjoint(paths)
    ]


def validate_store(journal: StoreJournal, project: ProjectSpec, missing: MissingDirectories) -> None:
    """Raise `MissingDataError` if the project cannot work without what is missing. Log a warning for other losses."""
    store = journal.store
    if is_catalog_missing(journal, project):
        settings = journal.settings
        location = "in `database`" if settings.database else settings.home / "catalog.db"
        raise MissingDataError(
            f"The catalog of the store {store.root} is missing: the store has files, but the catalog {location} "
            "has no record of them. Restore the catalog, or check `database`, STRATAGEM_DATABASE and "
            f"STRATAGEM_HOME. To continue with an empty catalog, {_format_remedy(bool(project.captured_sources))}"
        )
    sources = find_sources_with_missing_facts(journal.catalog, project, missing.paths)
    if sources or (missing.is_whole_store and missing.unconfirmed_paths):
        facts = f" That includes the current facts of {', '.join(f'`{name}`' for name in sources)}."
        raise MissingDataError(
            f"{describe_missing(store, missing.unconfirmed_paths or missing.paths)}{facts if sources else ''}"
            f"{_describe_other_location(journal)} Restore or mount the files, or correct `store`. "
            f"If they are lost, {_format_remedy(bool(sources))}"
        )
    if missing.unconfirmed_paths:
        logger.warning(
            "%s Restore the files, or run `stratagem repair` to confirm that they are lost.",
            describe_missing(store, missing.unconfirmed_paths),
        )
    if journal.is_catalog_stale():
        logger.warning(
            "The store %s has writes that this catalog has not seen: the project is a copy or has one, or its "
            "catalog was restored from a backup. `stratagem repair` explains how to proceed.",
            store.root,
        )


def describe_missing(store: Store, paths: Collection[str]) -> str:
    """Return a sentence that counts the missing `paths` by their contents, and gives an example."""
    contents = ", ".join(
        f"{count:,} of {description}" for description, count in count_by_contents(paths).items()
    )
    example = min(paths, key=lambda path: (not path.startswith("facts/"), path))
    return (
        f"Directories are missing or incomplete in the store {store.root}: {contents}; for example {example}."
    )


def count_by_contents(paths: Collection[str]) -> dict[str, int]:
    """Count `paths` by a description of their contents, such as `facts` or `data sets`."""
    prefixes = map(get_prefix, sorted(paths))
    return dict(Counter(_DESCRIPTION_BY_PREFIX.get(prefix, prefix) for prefix in prefixes))


def evict_cached_tables(catalog: Catalog, paths: Collection[str]) -> None:
    """Delete the records of the snapshots and copies in `paths`, so that they are computed again on demand."""
    if not (cached_paths := {path for path in paths if path.startswith(("snapshots/", "copies/"))}):
        return
    with catalog.begin_transaction() as transaction:
        transaction.snapshots.delete_by_directory(cached_paths)
        transaction.copies.delete_by_directory(cached_paths)
        # A copy's directory stays listed, since a run's pin may refer to it.
        transaction.directories.delete_directories(
            [path for path in cached_paths if get_prefix(path) == "snapshots"]
        )


def confirm_loss(catalog: Catalog, paths: Collection[str]) -> None:
    """Stop reporting `paths`. The records of runs and scores stay, so restoring the files makes them usable."""
    evict_cached_tables(catalog, paths)
    catalog.directories.mark_lost(paths)


def is_catalog_missing(journal: StoreJournal, project: ProjectSpec) -> bool:
    """Return whether the catalog is new, although another one has written this project's files to the store."""
    catalog, store, settings = journal.catalog, journal.store, journal.settings
    if not catalog.is_empty() or not journal.find_other_catalogs():
        return False
    if settings.database and (settings.home / "catalog.db").exists():
        # A project that moves from SQLite to PostgreSQL starts with an empty catalog.
        return False
    return (
        Path(store.root).is_relative_to(settings.home)
        or not store.list_names("facts").isdisjoint(project.sources)
        or any(name.startswith(f"{project.name}_") for name in store.list_names("mlflow"))
    )


def _is_complete(names: Collection[str], expected_file_count: int | None) -> bool:
    if expected_file_count is not None:
        return count_data_files(names) >= expected_file_count
    # Formats 1 and 2 recorded no counts, but Spark leaves a checksum beside each local file.
    checksummed = {name[1:-4] for name in names if name.startswith(".part-") and name.endswith(".crc")}
    return bool(names) and checksummed <= set(names)


def _describe_other_location(journal: StoreJournal) -> str:
    location = journal.catalog.writes.find_location()
    if location and location.store != journal.store.root:
        return f" The catalog last wrote to {location.store}."
    if journal.settings.database:
        return " Another checkout or machine that uses this database may have them in its own store."
    return ""


def _format_remedy(needs_rebuild: bool) -> str:
    if needs_rebuild:
        return (
            "run `stratagem snapshot --rebuild`, which captures all history again from the sources, "
            "and then `stratagem run` for each experiment."
        )
    return "run `stratagem repair`, and then `stratagem run` for each experiment."

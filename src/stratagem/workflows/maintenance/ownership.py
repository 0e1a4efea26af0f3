"""Decides whether a catalog may delete from its store. Another catalog's files would look unreferenced."""

from pathlib import Path

from stratagem.errors import InputError
from stratagem.storage.directories import StoreDirectory
from stratagem.storage.store import Store
from stratagem.workflows.maintenance.references import StoreReferences
from stratagem.workspace import Workspace

_CHECK_SETTINGS_REMEDY = "Check `database`, STRATAGEM_DATABASE and STRATAGEM_HOME."
_TAKE_OVER_REMEDY = (
    "run `stratagem repair --take-over` here. `prune` and `forget` then delete every file that this catalog "
    "does not refer to."
)
_DIVERGENCE_REMEDY = (
    "This project is a copy or has one, or its catalog was restored from a backup. Use the catalog that made "
    "those writes. To keep both projects, copy the store and set `store` to the copy in one of them. Once no other "
    f"catalog needs this store, {_TAKE_OVER_REMEDY}"
)
_PUBLISHED_PREFIXES = ("facts", "snapshots", "datasets", "scores")
"""A complete directory under these prefixes is always published, unless its process is killed first."""


def require_ownership(workspace: Workspace, references: StoreReferences) -> None:
    """Raise `InputError` if the store may hold files that another catalog needs."""
    if conflict := describe_ownership_conflict(workspace, references):
        raise InputError(f"Nothing was deleted. {conflict}")


def describe_ownership_conflict(workspace: Workspace, references: StoreReferences) -> str | None:
    """Return why this catalog may not delete from the store, with the remedy; or None if it may."""
    root = workspace.store.root
    if workspace.catalog.is_empty() and any(
        directory.prefix != "scratch" for directory in references.directories
    ):
        return (
            f"This catalog has no facts and no runs, so the files in {root} are another's. {_CHECK_SETTINGS_REMEDY} "
            f"If that catalog is lost, {_TAKE_OVER_REMEDY}"
        )
    if workspace.journal.find_other_catalogs():
        return (
            f"Another catalog also keeps files in {root}, and they would look abandoned. {_CHECK_SETTINGS_REMEDY} "
            f"If that catalog is lost or no longer needed, {_TAKE_OVER_REMEDY}"
        )
    if workspace.journal.is_catalog_stale():
        return f"The store {root} has writes that this catalog has not seen. {_DIVERGENCE_REMEDY}"
    if paths := find_foreign_directories(workspace, references):
        return (
            f"The store {root} has writes that this catalog has not seen, such as {paths[0]}. Unless an older "
            f"release was killed while it wrote them, they are another catalog's. {_DIVERGENCE_REMEDY}"
        )
    return None


def find_foreign_directories(workspace: Workspace, references: StoreReferences) -> list[str]:
    """Return the complete tables that a copy of this catalog may have written in format 1 or 2, with no marker."""
    catalog = workspace.catalog
    if not catalog.predates_journal():
        return []
    write_ids = catalog.writes.list_write_ids()
    known_paths = references.referenced_paths | references.member_paths
    unjournaled_directories = [
        directory
        for directory in references.directories
        if directory.path.rpartition("/")[2] not in write_ids
    ]
    candidates = [
        directory
        for directory in unjournaled_directories
        if directory.path not in known_paths and directory.prefix in _PUBLISHED_PREFIXES
    ]
    if Path(workspace.store.root).resolve().is_relative_to(workspace.settings.home.resolve()):
        # No copy shares a store in `home`, so only a restored catalog can have missed writes: the latest ones.
        last_write_time = max(
            (directory.modified_at for directory in unjournaled_directories if directory.path in known_paths),
            default=0,
        )
        candidates = [directory for directory in candidates if directory.modified_at >= last_write_time]
    return [directory.path for directory in candidates if _is_complete_table(workspace.store, directory)]


def _is_complete_table(store: Store, directory: StoreDirectory) -> bool:
    from stratagem.storage.parquet import is_complete_parquet_file

    return bool(directory.parquet_files) and all(
        is_complete_parquet_file(store.resolve_path(path)) for path in directory.parquet_files
    )

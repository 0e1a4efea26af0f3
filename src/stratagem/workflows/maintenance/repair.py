"""`stratagem repair`: lets a project continue after files were lost, or its store and catalog diverged."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stratagem.catalog import integrity
from stratagem.spec.files import list_experiment_files
from stratagem.storage.directories import parse_model_directory
from stratagem.workflows.maintenance.ownership import describe_ownership_conflict, find_foreign_directories
from stratagem.workflows.maintenance.references import StoreReferences
from stratagem.workspace import Workspace


def repair_store(workspace: Workspace, *, take_over: bool = False, dry_run: bool = False) -> dict[str, Any]:
    """Confirm that the missing directories are lost, and remove the aliases of models that were in them.

    Args:
        workspace: The project.
        take_over: Also make this catalog the owner of the store, so that `prune` and `forget` accept it.
        dry_run: Return the result without changing anything.

    Returns:
        The command's `--json` output.
    """
    with workspace.skip_validation(location=take_over), workspace.acquire_exclusive_lock():
        journal, project, missing = workspace.journal, workspace.project.spec, workspace.missing_directories
        references = StoreReferences.load(workspace.catalog, workspace.store)
        aliases = _find_lost_aliases(workspace)
        result = {
            "store": workspace.store.root,
            "missing": integrity.count_by_contents(missing.unconfirmed_paths),
            "aliases": aliases,
            "sources": integrity.find_sources_with_missing_facts(workspace.catalog, project, missing.paths),
            "new_catalog": integrity.is_catalog_missing(journal, project),
            "take_over": take_over,
            "conflict": None if take_over else describe_ownership_conflict(workspace, references),
        }
        if not dry_run:
            if take_over:
                journal.take_over(find_foreign_directories(workspace, references))
            elif result["new_catalog"]:
                journal.record_write()
            _confirm_loss(workspace, aliases)
    return result


@contextmanager
def repair_after_rebuild(workspace: Workspace, rebuild: bool) -> Iterator[None]:
    """Wrap a capture. With `rebuild`, it may start although facts are missing, and its success confirms the loss."""
    if not rebuild:
        yield
        return
    with workspace.skip_validation(), workspace.acquire_shared_lock():
        yield
        has_lost_models = any(map(parse_model_directory, workspace.missing_directories.unconfirmed_paths))
        _confirm_loss(workspace, _find_lost_aliases(workspace) if has_lost_models else [])


def _confirm_loss(workspace: Workspace, aliases: list[dict[str, Any]]) -> None:
    """Delete `aliases`, unless they have moved to another version, and mark the missing directories as lost."""
    for lost_alias in aliases:
        registry, name, alias = workspace.tracker.registry, lost_alias["experiment"], lost_alias["alias"]
        with registry.lock_aliases(name):
            version = registry.get_aliases(name).get(alias)
            if version and version.number == lost_alias["version"]:
                registry.delete_alias(name, alias)
                integrity.logger.warning(
                    "Version %s is no longer the %s of `%s`, since its files are lost.",
                    version.number,
                    alias,
                    name,
                )
    integrity.confirm_loss(workspace.catalog, workspace.missing_directories.unconfirmed_paths)


def _find_lost_aliases(workspace: Workspace) -> list[dict[str, str]]:
    """Return the experiment, alias and version of each aliased model whose files are missing."""
    names = {*workspace.catalog.runs.count_by_experiment(), *list_experiment_files(workspace.directory)}
    return [
        {"experiment": name, "alias": alias, "version": version.number}
        for name in sorted(names)
        for alias, version in workspace.tracker.registry.get_aliases(name).items()
        if workspace.find_missing_model_files(version.uri)
    ]

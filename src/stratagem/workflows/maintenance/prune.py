"""`stratagem prune`: deletes the data of old runs, and the directories that nothing refers to."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

from stratagem.catalog.catalog import Catalog
from stratagem.catalog.runs import RunMark
from stratagem.catalog.snapshots import SnapshotEntry
from stratagem.errors import InputError
from stratagem.progress import report_progress
from stratagem.spec.time import Duration
from stratagem.storage.directories import StoreDirectory, parse_model_directory
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, RegisterOutput
from stratagem.workflows.maintenance.ownership import require_ownership
from stratagem.workflows.maintenance.references import StoreReferences
from stratagem.workflows.snapshot_keys import get_current_snapshot_key
from stratagem.workspace import Workspace

_RUN_IDLE_TIMEOUT_SECONDS = 7 * 86_400
"""Seconds without a finished step, after which an open run no longer counts as running."""
_RETAINED_STEPS = (EvaluateOutput.step, RegisterOutput.step)
"""The steps whose records a pruned run keeps, so that its metrics and its gate's result can still be shown."""


def prune_store(workspace: Workspace, retention: Duration, *, dry_run: bool = False) -> dict[str, Any]:
    """Delete the data of the runs that are older than `retention`, and all unreferenced directories.

    Args:
        workspace: The project.
        retention: The age above which runs, superseded snapshots and query results are deleted.
        dry_run: Return the result without changing anything.

    Returns:
        The command's `--json` output: the pruned `runs`, the old runs that were `spared` with the reason for each,
        the number of deleted `folders`, and their `bytes` by top-level directory.

    Raises:
        InputError: If the store may hold another catalog's files.
    """
    current_keys = _get_current_snapshot_keys(workspace)
    with workspace.acquire_exclusive_lock():
        with report_progress("look through the store"):
            plan = _PrunePlan.from_workspace(workspace, time.time() - retention.seconds, current_keys)
        if not dry_run:
            with report_progress("delete"):
                plan.apply(workspace)
    bytes_by_prefix: Counter[str] = Counter()
    for directory in plan.directories:
        bytes_by_prefix[directory.prefix] += directory.size_bytes
    return {
        "runs": plan.pruned_run_ids,
        "spared": plan.retained_runs,
        "folders": len(plan.directories),
        "bytes": dict(bytes_by_prefix),
    }


def _get_current_snapshot_keys(workspace: Workspace) -> set[str]:
    """Return the snapshot keys under the project's current definitions, or none if they cannot be computed."""
    # The key of a cohort with a `reference` may need a new copy of it, which a stale catalog must not write.
    with suppress(InputError):
        if not workspace.journal.find_unknown_markers():
            cohorts = (None, *workspace.project.spec.cohorts)
            return {get_current_snapshot_key(workspace, cohort) for cohort in cohorts}
    return set()


@dataclass(frozen=True)
class _PrunePlan:
    """The records and directories that one `prune` deletes."""

    pruned_run_ids: list[str]
    retained_runs: dict[str, str]
    """The old runs that are not pruned, with the reason for each."""
    snapshot_keys: list[tuple[str, date]]
    """The key and day of each snapshot to delete."""
    copy_fingerprints: list[str]
    directories: list[StoreDirectory]
    referenced_paths: set[str]
    """The directories that the catalog refers to before the plan is applied."""
    released_paths: set[str]
    """The paths that the catalog stops listing: those of `directories`, and unused ones that are missing."""

    @classmethod
    def from_workspace(cls, workspace: Workspace, cutoff_time: float, current_keys: set[str]) -> Self:
        """Plan the deletion without changing anything.

        Args:
            workspace: The project, whose exclusive lock the caller holds.
            cutoff_time: Whatever was created before this time, in seconds since the epoch, is old.
            current_keys: The snapshot keys under the project's current definitions.
        """
        catalog = workspace.catalog
        references = StoreReferences.load(catalog, workspace.store)
        require_ownership(workspace, references)
        old_run_ids = {
            run.id
            for run in catalog.runs.list_runs()
            if run.started_at < cutoff_time and run.id in references.pins
        }
        retained_runs = _find_retained_runs(workspace, references, old_run_ids)
        pruned_run_ids = old_run_ids - retained_runs.keys()
        needed_paths = references.fact_paths.union(
            references.score_paths,
            *(paths for run_id, paths in references.paths_by_run.items() if run_id not in pruned_run_ids),
        )

        snapshots = catalog.snapshots.list_entries()
        superseded_keys = _find_superseded_snapshots(snapshots, cutoff_time, current_keys)
        needed_paths.update(
            *(
                entry.snapshot.list_directories()
                for entry in snapshots
                if (entry.key, entry.day) not in superseded_keys
            )
        )

        # A cached copy stays, unless it holds the examples of pruned runs and nothing else needs it.
        pruned_pins = [references.pins[run_id] for run_id in pruned_run_ids]
        example_copies = filter(
            None, (pin.copies.get(pin.experiment.spec.label.source) for pin in pruned_pins)
        )
        unused_copy_paths = {
            path for copy in example_copies for path in copy.list_directories()
        } - needed_paths
        paths_by_copy = {key: copy.list_directories() for key, copy in catalog.copies.list_copies().items()}
        needed_paths.update(*(paths - unused_copy_paths for paths in paths_by_copy.values()))

        # The result of `Project.features` reads a directory that only its caller refers to.
        needed_paths |= {
            directory.path
            for directory in references.directories
            if directory.prefix == "queries" and directory.modified_at >= cutoff_time
        }
        directories = [
            directory for directory in references.directories if directory.path not in needed_paths
        ]
        missing_paths = {
            path for path in workspace.missing_directories.paths if not parse_model_directory(path)
        }
        return cls(
            pruned_run_ids=sorted(pruned_run_ids),
            retained_runs=retained_runs,
            snapshot_keys=sorted(superseded_keys),
            copy_fingerprints=[key for key, paths in paths_by_copy.items() if paths & unused_copy_paths],
            directories=directories,
            referenced_paths=references.referenced_paths,
            released_paths={directory.path for directory in directories} | (missing_paths - needed_paths),
        )

    def apply(self, workspace: Workspace) -> None:
        """Delete the records, and then the directories that they referred to.

        Directories that the catalog does not list are deleted first, since a full disk would fail the transaction.
        """
        catalog = workspace.catalog
        listed_paths = self.referenced_paths | {
            directory.path for directory in catalog.directories.list_directories()
        }
        for directory in self.directories:
            if directory.path not in listed_paths:
                workspace.store.delete_directory(directory.path)
        if self.pruned_run_ids or self.snapshot_keys or self.released_paths & listed_paths:
            workspace.journal.record_write()
        with catalog.begin_transaction() as transaction:
            transaction.runs.add_mark(self.pruned_run_ids, RunMark.PRUNED)
            for run_id in self.pruned_run_ids:
                transaction.steps.delete_steps(run_id, except_steps=_RETAINED_STEPS)
            for key, day in self.snapshot_keys:
                transaction.snapshots.delete_snapshot(key, day)
            transaction.copies.delete_copies(self.copy_fingerprints)
            transaction.batches.delete_batches(self.released_paths)
            transaction.directories.delete_directories(self.released_paths)
        for directory in self.directories:
            workspace.store.delete_directory(directory.path)


def _find_superseded_snapshots(
    snapshots: list[SnapshotEntry], cutoff_time: float, current_keys: set[str]
) -> set[tuple[str, date]]:
    """Return the key and day of each old snapshot whose cohort has one under a current key on the same day."""
    current_days = {(entry.cohort, entry.day) for entry in snapshots if entry.key in current_keys}
    return {
        (entry.key, entry.day)
        for entry in snapshots
        if entry.created_at < cutoff_time
        and entry.key not in current_keys
        and (entry.cohort, entry.day) in current_days
    }


def _find_retained_runs(
    workspace: Workspace, references: StoreReferences, old_run_ids: set[str]
) -> dict[str, str]:
    """Return those of `old_run_ids` that must not be pruned, with the reason for each."""
    if not old_run_ids:
        return {}
    catalog, tracker = workspace.catalog, workspace.tracker
    active_run_ids = catalog.runs.list_active_run_ids(since=time.time() - _RUN_IDLE_TIMEOUT_SECONDS)
    reasons = dict.fromkeys(
        _find_dependency_run_ids(catalog, references, active_run_ids), "used by a running one"
    )
    reasons |= dict.fromkeys(active_run_ids, "running")

    versions = {
        step.run_id: step.output_json.get("version")
        for step in catalog.steps.list_steps(step=RegisterOutput.step)
    }
    tracker.initialize()
    for run_id in old_run_ids - reasons.keys():
        if tracker.registry.has_model_version(run_id, was_registered=bool(versions.get(run_id))):
            reasons[run_id] = "registered"
    return {run_id: reasons[run_id] for run_id in sorted(old_run_ids & reasons.keys())}


def _find_dependency_run_ids(
    catalog: Catalog, references: StoreReferences, active_run_ids: list[str]
) -> set[str]:
    """Return the runs that `active_run_ids` replay, or whose search they may have skipped their own to reuse."""
    fingerprints = {
        step.fingerprint for step in catalog.steps.list_steps(active_run_ids, FeaturesOutput.step)
    }
    run_ids = {
        step.run_id for fingerprint in fingerprints for step in catalog.steps.list_by_fingerprint(fingerprint)
    }
    pins = [references.pins[run_id] for run_id in active_run_ids if run_id in references.pins]
    return run_ids | {pin.replay_of for pin in pins if pin.replay_of}

"""Collects the directories of the store that the catalog refers to, grouped by what needs them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from stratagem.catalog.batches import BatchEntry
from stratagem.catalog.catalog import Catalog
from stratagem.catalog.runs import Pin
from stratagem.storage.directories import StoreDirectory, list_store_directories
from stratagem.storage.store import Store
from stratagem.workflows.experiment.step_outputs import list_step_directories


@dataclass(frozen=True)
class StoreReferences:
    """The store's directories, and the catalog's references to them. All paths are relative to the store."""

    directories: list[StoreDirectory]
    """The directories that exist, whether or not anything refers to them."""
    pins: dict[str, Pin]
    """The pins of the runs that have not been pruned, by run id."""
    paths_by_run: dict[str, set[str]]
    """What each of those runs wrote, and what its replay would read."""
    fact_paths: set[str]
    """The facts of each source's latest capture."""
    score_paths: set[str]
    referenced_paths: set[str]
    """All of the above, and the snapshots, copies and replaced facts that the catalog lists."""
    member_paths: set[str]
    """The tables of captured users that any capture refers to, including replaced ones."""

    @classmethod
    def load(cls, catalog: Catalog, store: Store) -> Self:
        """List `store` and read `catalog`. Hold the exclusive lock, so that neither changes meanwhile."""
        directories = list_store_directories(store)
        batches_by_source: dict[str, list[BatchEntry]] = defaultdict(list)
        for batch in (batches := catalog.batches.list_entries()):
            batches_by_source[batch.source].append(batch)

        def get_batch_paths(source: str, capture_number: int) -> set[str]:
            return {batch.path for batch in batches_by_source[source] if batch.is_in_capture(capture_number)}

        pins = catalog.runs.list_unpruned_pins()
        paths_by_run = {
            run_id: pin.list_directories().union(
                *(get_batch_paths(source, number) for source, number in pin.captures.items())
            )
            for run_id, pin in pins.items()
        }
        for step in catalog.steps.list_steps():
            if step.run_id in pins:
                paths_by_run[step.run_id] |= list_step_directories(step)
        for run in catalog.runs.list_runs(state="running"):
            if run.id in pins:
                paths_by_run[run.id].add(f"scratch/{run.id}")

        fact_paths = {
            path
            for capture in catalog.captures.list_latest_captures()
            for path in capture.list_directories() | get_batch_paths(capture.source, capture.number)
        }
        score_paths = {
            path for entry in catalog.scores.list_entries() for path in entry.record.list_directories()
        }
        referenced_paths = fact_paths.union(
            score_paths,
            *paths_by_run.values(),
            (batch.path for batch in batches),
            *(entry.snapshot.list_directories() for entry in catalog.snapshots.list_entries()),
            *(copy.list_directories() for copy in catalog.copies.list_copies().values()),
        )
        member_paths = {table.path for table in catalog.captures.list_member_tables()}
        return cls(directories, pins, paths_by_run, fact_paths, score_paths, referenced_paths, member_paths)

"""Determines which `user` expression computed the ids in each of the store's tables."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from stratagem.catalog.captures import Capture, SourceCopy
from stratagem.engine.table import Table
from stratagem.errors import InputError, UnsupportedByEngineError
from stratagem.facts.batches import RETRACTED_AT, USER
from stratagem.facts.table import Facts
from stratagem.sources.entity_key import EntityKey
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.references import references_column
from stratagem.storage.store import Store
from stratagem.workflows.maintenance.references import StoreReferences
from stratagem.workspace import Workspace


class IdScheme(NamedTuple):
    """One way in which a source's rows have been given user ids."""

    source: str
    expression: str | None
    """None if the ids cannot be computed from the rows, as for a table that had no `user` yet."""


@dataclass(frozen=True)
class SourceVersion:
    """A version of a source's facts, or a copy of the source."""

    scheme: IdScheme
    rows: Table
    paths: frozenset[str]
    capture: Capture | None = None
    """The version's last capture, or None for a copy."""
    is_current: bool = False
    member_paths: frozenset[str] = frozenset()
    """Those of `paths` that list the captured users, under `capture: cohorts`."""

    def compute_id(self, scheme: IdScheme) -> Column | None:
        """Return each row's id under `scheme`, or None if the rows lack a column that it needs."""
        if self.capture and scheme == self.scheme:
            return F.col(USER)
        if scheme.source == self.scheme.source and scheme.expression:
            if (
                self.capture
                and self.scheme.expression is None
                and scheme.expression == self.capture.meaning["user"]
            ):
                return None
            with suppress_invalid_expression():
                value = EntityKey(scheme.expression).compute_ids_leniently(self.rows)
                # A retraction row has none of the source's columns.
                return F.when(F.isnull(RETRACTED_AT), value) if self.capture else value
        return None

    def has_all_ids(self, scheme: IdScheme) -> bool:
        """Return whether every row has an id under `scheme`. A column that was added later is null in earlier rows."""
        columns = self.capture.columns if self.capture and scheme != self.scheme else ()
        partial_columns = [column.name for column in columns if column.since or column.type == "void"]
        return self.compute_id(scheme) is not None and not any(
            references_column(scheme.expression, name) for name in partial_columns
        )


@dataclass(frozen=True)
class IdSchemes:
    """All the id schemes that a project has used, and the stored data of each."""

    versions: list[SourceVersion]
    by_source: dict[str, list[IdScheme]]
    """The current scheme first, then the earlier ones from newest to oldest."""
    by_directory: dict[str, set[IdScheme]]
    """The schemes that may have given the ids in each directory."""

    @classmethod
    def load(cls, workspace: Workspace, references: StoreReferences) -> Self:
        captures = workspace.catalog.captures.list_captures()
        versions = [
            *_load_fact_versions(workspace, references, captures),
            *_load_copies(workspace, references),
        ]
        configured_schemes = [
            IdScheme(name, spec.user) for name, spec in workspace.project.spec.sources.items() if spec.user
        ]
        by_source = defaultdict(list)
        for scheme in dict.fromkeys([*configured_schemes, *(version.scheme for version in versions)]):
            by_source[scheme.source].append(scheme)
        # A source that has never had a `user` has no ids.
        schemes_with_ids = {
            name: schemes
            for name, schemes in by_source.items()
            if any(scheme.expression for scheme in schemes)
        }
        versions = [version for version in versions if version.scheme.source in schemes_with_ids]
        return cls(versions, schemes_with_ids, _assign_schemes(workspace, references, captures, versions))

    def get_generation(self, index: int) -> list[IdScheme]:
        """Return each source's scheme of `index` edits ago. Sources are assumed to be edited together."""
        return [schemes[index] for schemes in self.by_source.values() if index < len(schemes)]


@contextmanager
def suppress_invalid_expression() -> Iterator[None]:
    """Ignore an `InputError`, unless Spark could evaluate the expression: that would leave rows unerased."""
    try:
        yield
    except UnsupportedByEngineError:
        raise
    except InputError:
        pass


def _load_fact_versions(
    workspace: Workspace, references: StoreReferences, captures: Sequence[Capture]
) -> list[SourceVersion]:
    """Return the versions from newest to oldest, each with all its batches, including merged ones."""
    existing_paths = {directory.path for directory in references.directories}
    version_ids = {(capture.source, capture.number): capture.version for capture in captures}
    batches = defaultdict(list)
    member_paths: dict[str, set[str]] = defaultdict(set)
    for entry in workspace.catalog.batches.list_entries():
        if entry.path in existing_paths:
            batches[version_ids[entry.source, entry.added_in]].append(entry.batch)
    for capture in captures:
        if capture.members and capture.members.path in existing_paths:
            member_paths[capture.version].add(capture.members.path)
    versions: list[SourceVersion] = []
    for capture in reversed({capture.version: capture for capture in captures}.values()):
        scheme = IdScheme(capture.source, capture.meaning["user"])
        rows = Facts(
            workspace.engine, _get_unchecked_store(workspace), capture, batches[capture.version]
        ).table
        paths = (
            frozenset(batch.table.path for batch in batches[capture.version]) | member_paths[capture.version]
        )
        newer_versions = [version for version in versions if version.scheme.source == capture.source]
        newer_version = next((version for version in newer_versions if version.scheme == scheme), None)
        # The same `user` gives other ids if the source's query, or its files, hash them with a new salt.
        if newer_version and paths and newer_version.paths and _have_disjoint_users(rows, newer_version.rows):
            scheme = IdScheme(capture.source, None)
        versions.append(
            SourceVersion(
                scheme, rows, paths, capture, not newer_versions, frozenset(member_paths[capture.version])
            )
        )
    return versions


def _get_unchecked_store(workspace: Workspace) -> Store:
    """Return a store that also reads incomplete tables, since their remaining files must be searched too."""
    return replace(workspace.store, before_read=None)


def _have_disjoint_users(old_rows: Table, new_rows: Table) -> bool:
    return old_rows.join(new_rows.select(USER), [USER], "semi").is_empty() and not (
        old_rows.is_empty() or new_rows.is_empty()
    )


def _load_copies(workspace: Workspace, references: StoreReferences) -> Iterator[SourceVersion]:
    """Yield each existing copy that the cache or a run's pin refers to."""
    existing_paths = {directory.path for directory in references.directories if directory.parquet_files}
    cached_copies = workspace.catalog.copies.list_copies().values()
    schemes = {copy.table: IdScheme(_infer_source(workspace, copy), copy.user) for copy in cached_copies} | {
        copy.table: IdScheme(name, pin.project.spec.sources[name].user)
        for pin in references.pins.values()
        for name, copy in pin.copies.items()
    }
    for table, scheme in schemes.items():
        if table.path in existing_paths:
            rows = workspace.engine.read_table(_get_unchecked_store(workspace), table)
            yield SourceVersion(scheme, rows, frozenset([table.path]))


def _infer_source(workspace: Workspace, copy: SourceCopy) -> str:
    """Return the name of the source of `copy`, which the cache does not record.

    A source with the same `user` is preferred, and then one whose `user` reads a column of the copy.
    """
    users = {
        name: spec.user for name, spec in workspace.project.spec.sources.items() if spec.user and copy.user
    }
    columns = copy.table.column_names
    candidates = [
        *(name for name, user in users.items() if user == copy.user),
        *(
            name
            for name, user in users.items()
            if not workspace.project.spec.sources[name].time
            and any(references_column(user, column) for column in columns)
        ),
    ]
    return next(iter(candidates), "(unknown source)")


def _assign_schemes(
    workspace: Workspace,
    references: StoreReferences,
    captures: Sequence[Capture],
    versions: Sequence[SourceVersion],
) -> dict[str, set[IdScheme]]:
    """Return the schemes of each directory.

    A run's tables have the schemes of its pin. Other tables have those that were active when they were written.
    """
    catalog = workspace.catalog
    by_version_id = {version.capture.version: version.scheme for version in versions if version.capture}
    by_capture = {(capture.source, capture.number): by_version_id[capture.version] for capture in captures}
    by_directory: dict[str, set[IdScheme]] = defaultdict(set)
    by_run = {}
    for run_id, pin in references.pins.items():
        by_run[run_id] = {by_capture[key] for key in pin.captures.items() if key in by_capture} | {
            IdScheme(name, pin.project.spec.sources[name].user)
            for name in pin.copies
            if name == pin.experiment.spec.label.source
        }
        for path in references.paths_by_run[run_id]:
            if path.startswith(("examples/", "datasets/")):
                by_directory[path] |= by_run[run_id]

    # A replay takes snapshots of the facts that it pins, which may be of an older version.
    replay_ids = [run_id for run_id, pin in references.pins.items() if pin.replay_of]
    replays = [
        (catalog.runs.get_run(run_id).started_at, latest_step.finished_at, by_run[run_id])
        for run_id, latest_step in catalog.steps.get_latest_steps(replay_ids).items()
    ]
    for path, write_time in _get_write_times(workspace, references).items():
        active_schemes = {
            version.scheme.source: version.scheme
            for version in reversed(versions)
            if version.capture and version.capture.began.timestamp() <= write_time
        }
        by_directory[path].update(active_schemes.values())
        if path.startswith("snapshots/"):
            by_directory[path].update(
                *(schemes for start, end, schemes in replays if start <= write_time <= end)
            )
    for version in versions:
        by_directory.update({path: {version.scheme} for path in version.paths})
    return by_directory


def _get_write_times(workspace: Workspace, references: StoreReferences) -> Mapping[str, float]:
    """Return when each table of snapshots, scores or query results was written, in seconds since the epoch."""
    times = {
        directory.path: directory.modified_at
        for directory in references.directories
        if directory.prefix == "queries"
    }
    times |= {
        entry.snapshot.table.path: entry.created_at for entry in workspace.catalog.snapshots.list_entries()
    }
    times |= {entry.record.table.path: entry.created_at for entry in workspace.catalog.scores.list_entries()}
    return times

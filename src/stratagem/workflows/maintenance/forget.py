"""`stratagem forget`: erases users from every table in the store, and excludes them from later captures."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from stratagem.catalog.forgotten import ForgottenId
from stratagem.catalog.integrity import confirm_loss
from stratagem.catalog.runs import RunMark
from stratagem.errors import InputError
from stratagem.facts.batches import ID, USER
from stratagem.facts.forgotten import ForgottenUsers
from stratagem.progress import report_progress
from stratagem.sources.entity_key import USER_KEY
from stratagem.sql import functions as F
from stratagem.sql.references import references_column
from stratagem.sql.types import StructType
from stratagem.storage.directories import StoreDirectory, get_prefix
from stratagem.tracking.database_tags import try_tag_runs
from stratagem.workflows.maintenance.erasure import (
    FILE_INDEX,
    ROW_INDEX,
    RowSearch,
    RowSearchResult,
    erase_rows,
    find_rows,
    read_indexed_rows,
)
from stratagem.workflows.maintenance.id_matching import (
    IdMatch,
    compute_hashes,
    create_id_table,
    find_unmatched_schemes,
    match_ids,
    select_matching_rows,
)
from stratagem.workflows.maintenance.id_schemes import IdSchemes, SourceVersion
from stratagem.workflows.maintenance.ownership import require_ownership
from stratagem.workflows.maintenance.recount import COUNT_COLUMNS, decrement_counts
from stratagem.workflows.maintenance.references import StoreReferences
from stratagem.workspace import Workspace

MAX_USERS = 100_000

_ID_COLUMNS = {"facts": USER} | dict.fromkeys(
    ("snapshots", "scores", "examples", "datasets", "queries"), "user"
)
"""The column that holds user ids, for each top-level directory of the store."""
_FORGOTTEN_TAG = "forgotten"
_FORGOTTEN_TAG_TEXT = "Users were erased from its data after it ran, so a replay may differ."
_OLD_VERSION_REMEDY = (
    "Run `stratagem forget` with the ids that the users had then, or add `--drop-unmatched` to delete those "
    "versions with their snapshots, data sets and scores."
)
_CURRENT_VERSION_REMEDY = "Run `stratagem forget` with the ids that the users have now."
_NO_USER_HASH = 42
"""The hash of null, which is never an id."""


def forget_users(
    workspace: Workspace, users: Sequence[str], *, drop_unmatched: bool = False, dry_run: bool = False
) -> dict[str, Any]:
    """Erase `users` from the store. After a crash they are already excluded, and a second call erases the rest.

    Args:
        workspace: The project.
        users: Each is a current id, an id under an earlier `user`, or the input of a `user` expression.
        drop_unmatched: Delete the older versions in which the users cannot be identified.
        dry_run: Return the result without changing anything.

    Returns:
        The command's `--json` output.

    Raises:
        InputError: If there are more than `MAX_USERS` ids, an id is empty or ambiguous, or the store may hold
            another catalog's files.
    """
    if len(users) > MAX_USERS:
        raise InputError(f"That is {len(users):,} users. Forget at most {MAX_USERS:,} at a time.")
    with workspace.acquire_exclusive_lock():
        references = StoreReferences.load(workspace.catalog, workspace.store)
        require_ownership(workspace, references)
        with report_progress("find the users"):
            users = _normalize_ids(workspace, users)
            plan = _ErasurePlan.from_users(workspace, references, users, drop_unmatched)
        if not dry_run:
            with report_progress("erase them"):
                plan.apply(workspace)
    if not dry_run:
        _tag_affected_runs(workspace)
    row_counts: Counter[str] = Counter()
    for search, result in plan.matches:
        row_counts[get_prefix(search.file)] += result.row_count
    match = plan.match
    stored_ids = {value for _, result in plan.matches for value in result.values}
    found_users = (
        match.found_users
        | stored_ids
        | {user for own_id, user in match.own_ids.items() if own_id.value in stored_ids}
    )
    return {
        "users": users,
        "not_found": [user for user in users if user not in found_users],
        "rows": dict(row_counts),
        "abandoned": len(plan.orphaned_directories),
        "replays": plan.affected_run_ids,
        "unmatched": plan.unmatched,
        "shared": sorted(set(match.shared_ids.values())),
        "ambiguous": sorted({other.value for other in match.other_ids}.intersection(users)),
    }


def _normalize_ids(workspace: Workspace, users: Sequence[str]) -> list[str]:
    """Return the distinct ids in the normalised form that the facts have."""
    input_table = create_id_table(workspace.engine, "user", users)
    ids = [row[0] for row in input_table.select(USER_KEY.compute_ids(input_table)).collect()]
    if None in ids or not ids:
        raise InputError("An id is empty. Name each user as the source does.")
    return list(dict.fromkeys(ids))


@dataclass(frozen=True)
class _ErasurePlan:
    """The rows and directories that one `forget` deletes."""

    match: IdMatch
    current_hashes: set[int]
    """The hashes of the users' ids under the current schemes, which apply to every source."""
    forgotten_ids: set[ForgottenId]
    """The hashes of the users' ids under each scheme of each source."""
    matches: list[tuple[RowSearch, RowSearchResult]]
    orphaned_directories: list[StoreDirectory]
    """Unpublished directories. Their files may be incomplete, so they are deleted whole.

    An open run recreates its scratch directory.
    """
    unmatched: list[dict[str, Any]]
    dropped_paths: set[str]
    """The directories of the unmatched versions that `drop_unmatched` deletes."""
    affected_run_ids: list[str]

    @classmethod
    def from_users(
        cls, workspace: Workspace, references: StoreReferences, users: Sequence[str], drop_unmatched: bool
    ) -> Self:
        retained_directories = {
            directory.path: directory
            for directory in references.directories
            if (directory.path in references.referenced_paths and directory.prefix != "scratch")
            or _is_complete_query(workspace, directory)
        }
        schemes = IdSchemes.load(workspace, references)
        match = match_ids(workspace, schemes, users)
        hashes = compute_hashes(workspace.engine, {*users, *(value for _, value in match.own_ids)})
        current_schemes = schemes.get_generation(0)
        current_ids = [value for scheme, value in match.own_ids if scheme in current_schemes]
        current_hashes = {hashes[value] for value in (current_ids if current_schemes else users)}
        users_by_forgotten_id = {
            ForgottenId(scheme.source, scheme.expression or "", hashes[value]): user
            for (scheme, value), user in match.own_ids.items()
        }
        # Only users who are not listed yet decrement the counts, or a second attempt would do so again.
        recorded_ids = set(workspace.catalog.forgotten.list_ids())
        new_users = {
            user for forgotten_id, user in users_by_forgotten_id.items() if forgotten_id not in recorded_ids
        }

        unmatched = _list_unmatched(references, schemes, match, retained_directories.keys(), drop_unmatched)
        dropped_paths = {path for entry in unmatched if entry["dropped"] for path in entry["directories"]}
        directories = [
            directory for path, directory in retained_directories.items() if path not in dropped_paths
        ]
        searches = list(_plan_searches(schemes, match, directories, users, new_users))
        results = zip(searches, find_rows(workspace.engine, workspace.store, searches), strict=True)
        matches = [(search, result) for search, result in results if result.row_count]
        files_by_path = {directory.path: directory.parquet_files for directory in references.directories}
        for version in schemes.versions:
            if not version.capture and version.paths.isdisjoint(dropped_paths):
                [path] = version.paths
                matches += _find_in_copy(workspace, version, files_by_path[path], match)
        # The sources' rows are erased last, since a second attempt needs them to translate the ids.
        matches.sort(key=lambda pair: pair[0].file.startswith(("facts/", "copies/")))
        changed_paths = {search.file.rpartition("/")[0] for search, _ in matches} | dropped_paths
        return cls(
            match=match,
            current_hashes=current_hashes,
            forgotten_ids=set(users_by_forgotten_id),
            matches=matches,
            orphaned_directories=[
                directory
                for directory in references.directories
                if directory.path not in retained_directories
            ],
            unmatched=unmatched,
            dropped_paths=dropped_paths,
            affected_run_ids=[
                run_id for run_id, paths in references.paths_by_run.items() if paths & changed_paths
            ],
        )

    def apply(self, workspace: Workspace) -> None:
        """List the users as forgotten, and then erase their rows, so that a crash cannot let them back in."""
        catalog, store, project = workspace.catalog, workspace.store, workspace.project.spec
        catalog.directories.delete_directories([directory.path for directory in self.orphaned_directories])
        for directory in self.orphaned_directories:
            store.delete_directory(directory.path)
        catalog.runs.add_mark(self.affected_run_ids, RunMark.USERS_ERASED)
        with catalog.begin_transaction() as transaction:
            transaction.forgotten.create_hashes(self.current_hashes)
            transaction.forgotten.create_ids(self.forgotten_ids)
            counts_by_file = {search.file: Counter(dict(result.counts)) for search, result in self.matches}
            decrement_counts(transaction, counts_by_file, project.timezone)
            transaction.live_metrics.delete_results()
        workspace.journal.record_write()
        ForgottenUsers(project, catalog, store).sync_hashes()
        confirm_loss(catalog, self.dropped_paths)
        for path in self.dropped_paths:
            store.delete_directory(path)
        erase_rows(workspace.engine, store, [search for search, _ in self.matches])
        # The latest erasure time prevents the reuse of earlier steps, so it is recorded even if no current id is known.
        catalog.forgotten.mark_erased(self.current_hashes or {_NO_USER_HASH})


def _plan_searches(
    schemes: IdSchemes,
    match: IdMatch,
    directories: Sequence[StoreDirectory],
    users: Sequence[str],
    new_users: Collection[str],
) -> Iterator[RowSearch]:
    """Yield a search for the users' rows in each file of `directories`, except in copies of sources.

    Only the rows of `new_users`, who have not been forgotten before, are counted.
    """
    fact_versions = {
        path: version for version in schemes.versions if version.capture for path in version.paths
    }
    fact_ids: dict[frozenset[str], dict[int, str]] = {}
    for directory in (directory for directory in directories if directory.prefix in _ID_COLUMNS):
        column, values = _ID_COLUMNS[directory.prefix], dict[Any, str]()
        version = fact_versions.get(directory.path)
        if version is None:
            values = match.get_values(schemes.by_directory.get(directory.path, ()))
            values = values if schemes.by_source else {user: user for user in users}
        elif directory.path not in version.member_paths and any(
            scheme == version.scheme for scheme, _ in match.shared_ids
        ):
            # The stored id also belongs to other users, whose rows stay.
            if version.paths not in fact_ids:
                fact_ids[version.paths] = _find_fact_ids(version, match)
            column, values = ID, fact_ids[version.paths]
        else:
            values = {
                value: user for (scheme, value), user in match.own_ids.items() if scheme == version.scheme
            }
        searched_values, counted_values = (
            list(values),
            [value for value, user in values.items() if user in new_users],
        )
        for file in directory.parquet_files if values else ():
            yield RowSearch(
                file,
                column,
                searched_values,
                counted_values,
                COUNT_COLUMNS.get(directory.prefix),
                column == USER,
            )


def _find_fact_ids(version: SourceVersion, match: IdMatch) -> dict[int, str]:
    """Map the id of each of the users' facts in `version` to the id that was given to `forget`."""
    users = {value: user for (_, value), user in match.own_ids.items()}
    rows = select_matching_rows(version, match.own_ids, ID).select(ID, "__value").collect()
    return {fact_id: users[value] for fact_id, value in rows}


def _find_in_copy(
    workspace: Workspace, version: SourceVersion, files: Sequence[str], match: IdMatch
) -> Iterator[tuple[RowSearch, RowSearchResult]]:
    """Yield the users' rows in the `files` of a copy, by row index. A copy has no id column, so ids are computed."""
    schemes = {scheme for scheme, _ in match.own_ids}
    expressions = [scheme.expression for scheme in schemes if version.compute_id(scheme) is not None]
    if not expressions:
        return
    inputs = StructType(
        field
        for field in version.rows.schema
        if any(references_column(sql, field.name) for sql in expressions)
    )
    rows = read_indexed_rows(workspace.engine, workspace.store, files, inputs)
    matches = select_matching_rows(replace(version, rows=rows), match.own_ids, FILE_INDEX, ROW_INDEX)
    by_file = matches.aggregate(F.collect_set(ROW_INDEX), F.collect_set("__value"), by=[FILE_INDEX])
    for file_index, row_indexes, values in by_file.collect():
        yield (
            RowSearch(files[file_index], None, row_indexes),
            RowSearchResult(row_count=len(row_indexes), counts=[], values=values),
        )


def _list_unmatched(
    references: StoreReferences,
    schemes: IdSchemes,
    match: IdMatch,
    existing_paths: Collection[str],
    drop: bool,
) -> list[dict[str, Any]]:
    """Describe the data in which some of the users cannot be identified. `user` is omitted: it may hold a salt."""
    entries = []
    for scheme, users in find_unmatched_schemes(schemes, match).items():
        versions = [version for version in schemes.versions if version.scheme == scheme]
        is_current = scheme in schemes.get_generation(0) or any(version.is_current for version in versions)
        paths = {path for path in existing_paths if scheme in schemes.by_directory.get(path, ())}
        if paths:
            entries.append(
                {
                    "source": scheme.source,
                    "versions": [
                        {"id": version.capture.version, "frontier": version.capture.frontier.isoformat()}
                        for version in versions
                        if version.capture
                    ],
                    "users": users,
                    "runs": [
                        run_id for run_id, run_paths in references.paths_by_run.items() if run_paths & paths
                    ],
                    "directories": sorted(paths),
                    "is_current": is_current,
                    "dropped": drop and not is_current,
                    "remedy": _CURRENT_VERSION_REMEDY
                    if is_current
                    else None
                    if drop
                    else _OLD_VERSION_REMEDY,
                }
            )
    return entries


def _tag_affected_runs(workspace: Workspace) -> None:
    """Tag in MLflow every run whose data has had users erased, including those of an interrupted `forget`."""
    run_ids = [run.id for run in workspace.catalog.runs.list_runs(mark=RunMark.USERS_ERASED)]
    if run_ids and not try_tag_runs(workspace.settings, run_ids, _FORGOTTEN_TAG, _FORGOTTEN_TAG_TEXT):
        tracker = workspace.tracker
        tracker.initialize()
        for run_id in run_ids:
            with tracker.suppress_deleted_run():
                tracker.set_tags(run_id, {_FORGOTTEN_TAG: _FORGOTTEN_TAG_TEXT})


def _is_complete_query(workspace: Workspace, directory: StoreDirectory) -> bool:
    """Return whether `directory` is a finished result of `Project.features`, which its caller may still read."""
    filesystem, path = workspace.store.resolve_path(f"{directory.path}/_SUCCESS")
    return directory.prefix == "queries" and bool(filesystem.get_file_info(path).is_file)

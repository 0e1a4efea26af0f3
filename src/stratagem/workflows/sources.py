"""Opens a project's sources, and copies those that are used as plain tables so that a run can pin them."""

from stratagem.catalog.captures import SourceCopy
from stratagem.errors import prefix_issue_keys
from stratagem.facts.forgotten import ForgottenUsers
from stratagem.sources.source import Source
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.workspace import Workspace


def open_source(workspace: Workspace, name: str) -> Source:
    """Return the source called `name`. Nothing is listed or read until it is used."""
    return Source(name, workspace.project, workspace.directory, workspace.engine)


def ensure_source_copy(workspace: Workspace, name: str) -> SourceCopy:
    """Return a stored copy of the source's current rows, without those of forgotten users.

    An existing copy is reused if the source's files have not changed. A database table is always copied again.

    Raises:
        InputError: The source cannot be read.
    """
    source = open_source(workspace, name)
    partition_fingerprints = source.fingerprint_partitions()
    fingerprint = compute_fingerprint(
        partition_fingerprints, source.timezone, *filter(None, [source.spec.user])
    )
    with workspace.acquire_shared_lock():
        if existing_copy := workspace.catalog.copies.find_copy(fingerprint):
            return existing_copy
    with workspace.open_scratch() as scratch, workspace.project.locate_issues("sources", name):
        rows = source.read_all(scratch)
        table = rows.table
        if source.spec.user:
            forgotten_users = ForgottenUsers(workspace.project.spec, workspace.catalog, workspace.store)
            with prefix_issue_keys("user"):
                table = forgotten_users.exclude_rows(name, table, source.user_key.compute_ids(table))
        copy = SourceCopy(
            table=table.write(workspace.store, "copies"),
            strays=dict(rows.invalid_values),
            user=source.spec.user,
        )
        if all(partition_fingerprints.values()):
            workspace.catalog.copies.create_copy(fingerprint, copy)
    return copy

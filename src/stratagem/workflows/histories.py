"""Opens the `History` that a snapshot or a run reads."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from stratagem.catalog.captures import Capture, SourceCopy
from stratagem.catalog.runs import Pin
from stratagem.cohorts.history import History
from stratagem.datasets.outcome_masking import hide_outcomes
from stratagem.errors import InputError
from stratagem.facts.semantics import get_latest_captures
from stratagem.facts.table import Facts
from stratagem.spec.document import Document
from stratagem.spec.project import ProjectSpec
from stratagem.storage.store import Store
from stratagem.workflows.sources import ensure_source_copy
from stratagem.workspace import Workspace


def require_captures(workspace: Workspace) -> dict[str, Capture]:
    """Return the latest capture of each source, by name. The engine does not start.

    Raises:
        InputError: A source that snapshots need has no capture, or was captured under another definition.
    """
    project, captures = workspace.project.spec, get_latest_captures(workspace.catalog, workspace.project)
    for name in project.captured_sources:
        if name not in captures and project.sources[name].capture == "all":
            raise InputError(f"`{name}` has not been captured yet. Run `stratagem snapshot`.")
    if not captures:
        raise InputError("No source has a `user`, so there are no facts and no cohorts.")
    return captures


@contextmanager
def open_latest_history(workspace: Workspace) -> Iterator[History]:
    """Yield the history of the latest captures under the current definitions."""
    with workspace.open_scratch() as scratch:
        captures = require_captures(workspace)
        references = filter(None, (cohort.reference for cohort in workspace.project.spec.cohorts.values()))
        copies = {name: ensure_source_copy(workspace, name) for name in references}
        yield create_history(workspace, workspace.project, _load_facts(workspace, captures), copies, scratch)


@contextmanager
def open_pinned_history(workspace: Workspace, pin: Pin) -> Iterator[History]:
    """Yield the history of the captures and definitions in `pin`, with the label's outcome columns hidden."""
    pinned_captures = {
        name: workspace.catalog.captures.find_capture(name, number) for name, number in pin.captures.items()
    }
    captures = {name: capture for name, capture in pinned_captures.items() if capture}
    with workspace.open_scratch() as scratch, workspace.engine.use_timezone(pin.project.spec.timezone):
        history = create_history(
            workspace, pin.project, _load_facts(workspace, captures), pin.copies, scratch
        )
        yield hide_outcomes(history, pin.experiment.spec)


def create_history(
    workspace: Workspace,
    project: Document[ProjectSpec],
    facts: Mapping[str, Facts],
    copies: Mapping[str, SourceCopy],
    scratch: Store,
) -> History:
    """Return a history on the workspace's engine, store and catalog. `project` may be a run's pinned version."""
    return History(
        workspace.engine,
        workspace.store,
        workspace.catalog,
        project,
        workspace.directory,
        facts,
        copies,
        scratch,
    )


def _load_facts(workspace: Workspace, captures: Mapping[str, Capture]) -> dict[str, Facts]:
    return {
        name: Facts.from_capture(workspace.engine, workspace.store, workspace.catalog, capture)
        for name, capture in captures.items()
    }

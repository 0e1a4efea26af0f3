"""Computes the key under which the current snapshots of a cohort are stored."""

from stratagem.catalog.snapshots import compute_snapshot_key
from stratagem.workflows.histories import require_captures
from stratagem.workflows.sources import ensure_source_copy
from stratagem.workspace import Workspace


def get_current_snapshot_key(workspace: Workspace, cohort: str | None) -> str:
    """Return the key of the snapshots for the current definitions and facts. It may copy the cohort's `reference`."""
    project, captures, source_copy = workspace.project.spec, require_captures(workspace), None
    if reference := cohort and project.cohorts[cohort].reference:
        workspace.select_engine([reference])
        source_copy = workspace.run_with_fallback(lambda: ensure_source_copy(workspace, reference))
    return compute_snapshot_key(project, cohort, captures, source_copy)

"""Looks up experiment runs by their origin: the tags with which a scheduler started them."""

import math
from collections.abc import Mapping

from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.termination import fail_run
from stratagem.workspace import Workspace


def find_origin_tags(workspace: Workspace, experiment: str, tags: Mapping[str, str]) -> dict[str, str] | None:
    """Return all the origin tags of a run of `experiment` whose origin includes `tags`, or None."""
    origins = (record.origin for record in workspace.catalog.runs.list_runs(experiment=experiment))
    return next((origin for origin in origins if origin and tags.items() <= origin.items()), None)


def fail_runs_by_origin(
    workspace: Workspace,
    tags: Mapping[str, str],
    cause: BaseException | str,
    started_before: float = math.inf,
) -> list[Run]:
    """Mark as failed the running runs whose origin includes `tags`, and return them.

    Args:
        workspace: The project's workspace.
        tags: Origin tags that a run must have.
        cause: The exception or message to record as the cause of the failure.
        started_before: Runs that started at or after this Unix time, in seconds, are left running.
    """
    matching_runs = [
        Run.open(workspace, record.id)
        for record in workspace.catalog.runs.list_runs(state="running")
        if record.started_at < started_before and tags.items() <= record.origin.items()
    ]
    for run in matching_runs:
        fail_run(run, cause)
    return matching_runs

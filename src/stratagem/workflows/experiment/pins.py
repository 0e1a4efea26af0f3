"""Creates a run's pin: the definitions, captures and copies that the run will read."""

from collections.abc import Mapping
from typing import Any

from stratagem.catalog.captures import Capture
from stratagem.catalog.runs import Pin
from stratagem.errors import InputError
from stratagem.facts.semantics import get_latest_captures
from stratagem.facts.source_edits import SourceEditDetector
from stratagem.spec.files import load_experiment
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace


def create_pin(workspace: Workspace, experiment_name: str, overrides: Mapping[str, Any] | None) -> Pin:
    """Pin the current definitions and the latest captures. A source that has no usable capture is captured first.

    Args:
        workspace: The project.
        experiment_name: The name of the experiment's file, without its extension.
        overrides: Values that replace the file's, by keys such as `tune.trials`.

    Raises:
        InputError: If the experiment is invalid, or a source was edited since its latest capture.
    """
    project = workspace.project.spec
    experiment = load_experiment(workspace.directory, project, experiment_name, overrides)
    spec = experiment.spec
    is_plain_table = not project.sources[spec.label.source].time
    cohort = project.cohorts.get(spec.cohort or "")
    copied_sources = [
        spec.label.source if is_plain_table else None,
        spec.stratify.reference,
        cohort.reference if cohort else None,
    ]
    workspace.select_engine(filter(None, copied_sources), [experiment])
    captures = {} if is_plain_table else _ensure_captures(workspace)
    copies = {}
    for source in filter(None, copied_sources):
        from stratagem.workflows.sources import ensure_source_copy

        copies[source] = ensure_source_copy(workspace, source)
    return Pin(
        project=workspace.project,
        experiment=experiment,
        captures={source: capture.number for source, capture in captures.items()},
        copies=copies,
        forgotten=workspace.catalog.forgotten.find_last_erasure_time(),
        engine=workspace.engine_choice.name,
    )


def create_replay_pin(
    workspace: Workspace, experiment_name: str, run_id: str, overrides: Mapping[str, Any] | None
) -> Pin:
    """Return the pin of the run `run_id` with `overrides`, ignoring all later edits and captures.

    Raises:
        InputError: If the run is not of `experiment_name`, its data is gone, or `overrides` are invalid.
    """
    original = Run.open(workspace, run_id)
    if original.name != experiment_name:
        raise InputError(
            f"Run {original.id} is of the experiment `{original.name}`, not `{experiment_name}`."
        )
    original.require_data()
    experiment = original.pin.experiment.with_overrides(overrides or {})
    with experiment.locate_issues():
        experiment.spec.validate_references(original.project)
    workspace.select_engine(experiments=[experiment])
    erased_at = workspace.catalog.forgotten.find_last_erasure_time()
    return original.pin.model_copy(
        update={
            "experiment": experiment,
            "replay_of": original.id,
            "forgotten": erased_at,
            "engine": workspace.engine_choice.name,
        }
    )


def _ensure_captures(workspace: Workspace) -> dict[str, Capture]:
    """Return each source's latest capture, after capturing those that have none for the current cohorts."""
    project = workspace.project.spec
    captures = get_latest_captures(workspace.catalog, workspace.project)
    for capture in captures.values():
        SourceEditDetector(workspace.project, workspace.directory, workspace.catalog).require_unedited(
            capture
        )
    pending_sources = [
        source
        for source in project.captured_sources
        if source not in captures or captures[source].cohorts not in (None, project.fingerprint_cohorts())
    ]
    if not pending_sources:
        return captures
    from stratagem.workflows.capture import capture_all_sources, capture_source

    workspace.select_engine(pending_sources)
    if captures:
        frontier = min(capture.frontier for capture in captures.values())
        # `capture: all` sorts first, since the cohorts are computed from those sources.
        for source in sorted(pending_sources, key=lambda name: project.sources[name].capture):
            capture_source(workspace, source, frontier)
    else:
        capture_all_sources(workspace)
    return get_latest_captures(workspace.catalog, workspace.project)

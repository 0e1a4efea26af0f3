"""`stratagem validate`: reports all issues in a project together, starting with those that need no data."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stratagem.engine.selection import EngineChoice, select_engine
from stratagem.engine.spark.session import FAST_STARTUP_SETTINGS
from stratagem.errors import InputError, IssueCollector, ValidationIssue
from stratagem.progress import report_progress
from stratagem.sources.listing import SourceFile, list_files
from stratagem.spec.document import Document
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.files import find_project, list_experiment_files, load_experiment, load_project
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.project import ProjectSpec
from stratagem.spec.settings import Settings

_VALIDATION_CACHE_FILE = "validated"
"""A file under `home`, with a fingerprint for each definition that passed on the current files."""


def validate_project(
    directory: str | Path | None,
    *,
    check_data: bool = True,
    on_issues: Callable[[Sequence[ValidationIssue]], None] = lambda _: None,
) -> dict[str, Any]:
    """Validate the project and its experiments, and return the names of what was validated.

    Args:
        directory: The project directory, or None to search for it.
        check_data: Whether to read the sources, and check the SQL against their columns.
        on_issues: Called with the issues found so far, before any data is read.

    Returns:
        The names under the keys `sources`, `cohorts` and `experiments`, and the `engine` that checked
        them with its `engine_reason`.

    Raises:
        InputError: With every issue that was found.
    """
    directory, issues = find_project(directory), IssueCollector()
    project, experiments, choice = None, {}, None
    with issues.collect_issues():
        project = load_project(directory)
    for name in list_experiment_files(directory):
        with issues.collect_issues():
            experiments[name] = load_experiment(directory, project.spec if project else None, name)
    if project:
        with issues.collect_issues():
            settings = Settings.from_project(directory, project.spec)
            choice = select_engine(settings, project, project.spec.sources, experiments.values())
    if project and choice and check_data:
        files = {}
        for name, source in project.spec.sources.items():
            with issues.collect_issues(), project.locate_issues("sources", name, "path"):
                files[name] = list_files(source.path or (), directory)
        if files:
            on_issues(issues.issues)
            with issues.collect_issues():
                fingerprint = _compute_project_fingerprint(project.spec, files, choice)
                choice = _check_changed_definitions(directory, settings, experiments, fingerprint, choice)
    issues.raise_if_any()
    assert project
    assert choice
    return {
        "sources": [*project.spec.sources],
        "cohorts": [*project.spec.cohorts],
        "experiments": [*experiments],
        **choice.to_dict(),
    }


def _check_changed_definitions(
    directory: Path,
    settings: Settings,
    experiments: Mapping[str, Document[ExperimentSpec]],
    project_fingerprint: str | None,
    choice: EngineChoice,
) -> EngineChoice:
    """Check against the data the definitions that have not already passed on the current files.

    Returns:
        `choice`, or Spark if the SQL needs it.
    """
    cache_path = settings.home / _VALIDATION_CACHE_FILE
    passed_fingerprints = (
        cache_path.read_text().split() if project_fingerprint and cache_path.is_file() else []
    )
    experiment_fingerprints = {
        name: compute_fingerprint(
            project_fingerprint,
            experiment.spec.model_dump(mode="json"),
            _check_optional_dependencies(experiment.spec),
        )
        for name, experiment in experiments.items()
    }
    changed_experiments = [
        experiment
        for name, experiment in experiments.items()
        if experiment_fingerprints[name] not in passed_fingerprints
    ]
    if project_fingerprint in passed_fingerprints and not changed_experiments:
        if settings.database or (settings.home / "catalog.db").exists():
            from stratagem.workspace import Workspace

            Workspace(directory).validate_store()
        return choice
    with report_progress("Checking the SQL against the data"):
        from stratagem.workflows.checks import check_against_sources
        from stratagem.workspace import Workspace

        workspace = Workspace(directory)
        workspace.engine_choice = choice
        workspace.spark_settings = FAST_STARTUP_SETTINGS | workspace.spark_settings
        workspace.run_with_fallback(lambda: check_against_sources(workspace, changed_experiments))
    if project_fingerprint and workspace.engine_choice == choice:
        # A result that needed the fallback is not cached, since a later call could not report the engine.
        # A project that cannot be written to is only checked more slowly.
        with suppress(OSError):
            cache_path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            cache_path.write_text("\n".join([project_fingerprint, *experiment_fingerprints.values()]))
    return workspace.engine_choice


def _compute_project_fingerprint(
    project: ProjectSpec, files: Mapping[str, Sequence[SourceFile]], choice: EngineChoice
) -> str | None:
    """Return a fingerprint that changes whenever the result of validation may.

    It is None if a source reads a table, whose changes cannot be detected.
    """
    if any(source.table or not project.get_origins(name) for name, source in project.sources.items()):
        return None
    file_stats = {
        name: [(file.uri, file.size, file.modified_ns) for file in source_files]
        for name, source_files in files.items()
    }
    return compute_fingerprint(
        version("stratagem"), project.model_dump(mode="json"), project.spark, file_stats, choice.name
    )


def _check_optional_dependencies(experiment: ExperimentSpec) -> list[bool]:
    """Return whether each optional dependency of `experiment` is installed and usable."""
    availability = [bool(find_spec("torch"))] if experiment.tune.sampler == "gp" else []
    for model in experiment.model if isinstance(experiment.model, tuple) else [experiment.model]:
        if "." in model.kind:
            from stratagem.models.families.registry import create_model_family

            try:
                availability.append(bool(create_model_family(model)))
            except InputError:
                availability.append(False)
    return availability

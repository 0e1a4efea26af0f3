"""Loads a registered version, and rejects one that the project can no longer use."""

from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from stratagem.errors import InputError, NotComparableError
from stratagem.models.bundle import ModelBundle, ModelLoadError
from stratagem.spec.document import Document
from stratagem.spec.model import BUILTIN_MODEL_KINDS
from stratagem.spec.project import ProjectSpec
from stratagem.tracking.registry import RegisteredVersion
from stratagem.workflows.experiment.model_outputs import Provenance
from stratagem.workflows.experiment.recording import get_logged_model
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.source_changes import find_scoring_conflict
from stratagem.workspace import Workspace


class ForeignModelError(InputError):
    """The version was not trained by Stratagem."""


@dataclass(frozen=True)
class LoadedVersion:
    model: ModelBundle
    provenance: Provenance


def load_version(workspace: Workspace, experiment: str, version: RegisteredVersion) -> LoadedVersion:
    """Load `version` of the experiment's registered model, for scoring under the project's current definitions.

    Raises:
        InputError: Stratagem did not train it, the definition of a source has changed, or this process cannot load it.
    """
    provenance = require_provenance(workspace, version)
    if change := _find_conflict(workspace, version, provenance):
        raise InputError(
            f"Version {version.number} cannot score: {change} since it was trained, so its features and label have "
            f"another meaning. Run `stratagem run {experiment}`: a model that passes the gate replaces such a champion."
        )
    return LoadedVersion(require_model(workspace, experiment, version), provenance)


def require_provenance(workspace: Workspace, version: RegisteredVersion) -> Provenance:
    """Return the provenance of `version`, or raise `ForeignModelError` if it has none."""
    if (provenance := _load_provenance(workspace, version)) is None:
        raise ForeignModelError(
            f"Stratagem did not train version {version.number}, so its features are unknown."
        )
    return provenance


def require_model(workspace: Workspace, experiment: str, version: RegisteredVersion) -> ModelBundle:
    """Return the model of `version`, or raise `ModelLoadError` with the command that trains it again."""
    try:
        return workspace.tracker.models.load_model(version.uri)
    except ModelLoadError as error:
        raise ModelLoadError(
            f"Version {version.number} cannot be loaded: {error} "
            f"Run `stratagem run {experiment} --replay {version.run_id}` to train it again."
        ) from None


def is_outdated(workspace: Workspace, version: RegisteredVersion) -> bool:
    """Return whether `version` cannot score because the definition of a source has changed since it was trained."""
    provenance = _load_provenance(workspace, version)
    return bool(provenance and _find_conflict(workspace, version, provenance))


def is_loadable(workspace: Workspace, version: RegisteredVersion) -> bool:
    try:
        workspace.tracker.models.load_model(version.uri)
    except ModelLoadError:
        return False
    return True


def require_loadable_run(run: Run) -> None:
    """Raise `NotComparableError` if the model of `run` is a pickle that this process must not load."""
    models = run.experiment.model if isinstance(run.experiment.model, tuple) else [run.experiment.model]
    if any(model.kind not in BUILTIN_MODEL_KINDS for model in models):
        try:
            run.workspace.tracker.models.load_model(get_logged_model(run).artifact_location)
        except ModelLoadError as error:
            raise NotComparableError(
                f"The model of run {run.id} cannot be loaded: {error} "
                f"Run `stratagem run {run.name} --replay {run.id}` to train it again."
            ) from None


def find_training_run(workspace: Workspace, version: RegisteredVersion) -> Run | None:
    """Return the run that trained `version`, or None if it is not in this catalog."""
    record = workspace.catalog.runs.find_run(version.run_id)
    return Run.open(workspace, record.id) if record else None


def find_training_project(workspace: Workspace, version: RegisteredVersion) -> ProjectSpec | None:
    """Return the project's definitions as they were when `version` was trained, if they are still known."""
    run = find_training_run(workspace, version)
    # A team's MLflow may outlive a catalog.
    return run.project if run else _load_logged_project(workspace, version)


def _load_provenance(workspace: Workspace, version: RegisteredVersion) -> Provenance | None:
    workspace.require_model_files(version.uri, version.number)
    provenance = workspace.tracker.models.load_provenance(version.uri)
    return Provenance.model_validate(provenance) if provenance else None


def _load_logged_project(workspace: Workspace, version: RegisteredVersion) -> ProjectSpec | None:
    """Return the `stratagem.yaml` that the version's run logged, or None if it is missing or cannot be resolved."""
    with TemporaryDirectory() as directory, suppress(OSError, InputError):
        if path := workspace.tracker.download_file(
            str(version.run_id), "definitions/stratagem.yaml", directory
        ):
            return Document.load(path, ProjectSpec).spec
    return None


def _find_conflict(workspace: Workspace, version: RegisteredVersion, provenance: Provenance) -> str | None:
    if (training_project := find_training_project(workspace, version)) is None:
        return None
    return find_scoring_conflict(
        training_project, workspace.project.spec, provenance.label, provenance.measures
    )

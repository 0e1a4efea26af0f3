"""Finds and loads a project's YAML files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stratagem.errors import InputError, format_unknown_name
from stratagem.spec.base import check_name
from stratagem.spec.document import Document
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.project import ProjectSpec

PROJECT_FILE = "stratagem.yaml"


def find_project(directory: str | Path | None = None) -> Path:
    """Return the absolute path of the directory that contains `stratagem.yaml`.

    Args:
        directory: The directory to check. By default, the working directory and then `dags/`.

    Raises:
        InputError: The file is not there.
    """
    candidates = [Path(directory).expanduser()] if directory else [Path(), Path("dags")]
    for candidate in candidates:
        if (candidate / PROJECT_FILE).is_file():
            return candidate.absolute()
    raise InputError(
        f"There is no {PROJECT_FILE} in {candidates[0].absolute()}. "
        "Pass the project directory before the command: stratagem --project DIR ..."
    )


def load_project(project_directory: Path) -> Document[ProjectSpec]:
    """Load and validate `stratagem.yaml`. Raise `InputError` if it is invalid."""
    document = Document[ProjectSpec].load(project_directory / PROJECT_FILE, ProjectSpec, PROJECT_FILE)
    with document.locate_issues():
        document.spec.validate_references()
    return document


def list_experiment_files(project_directory: Path) -> dict[str, Path]:
    """Return the experiment files, by experiment name."""
    paths = sorted(project_directory.glob("experiments/[!.]*"), reverse=True)
    return dict(sorted({path.stem: path for path in paths if path.suffix in (".yaml", ".yml")}.items()))


def get_experiment_file(project_directory: Path, name: str) -> Path:
    """Return the file of the experiment `name`. Raise `InputError` if there is none."""
    if name not in (files := list_experiment_files(project_directory)):
        raise InputError(
            f"There is {format_unknown_name('experiment', name, files)} Each is a file in experiments/."
        )
    return files[name]


def load_experiment(
    project_directory: Path,
    project: ProjectSpec | None,
    name: str,
    overrides: Mapping[str, Any] | None = None,
) -> Document[ExperimentSpec]:
    """Load and validate an experiment file.

    Args:
        project_directory: The directory that contains `experiments/`.
        project: The project to check references against. None skips that check, as when the project is
            invalid.
        name: The experiment's name, which is the stem of its file.
        overrides: Values that replace the file's, by key path.

    Raises:
        InputError: The file is missing or invalid.
    """
    path = get_experiment_file(project_directory, name)
    display_name = f"experiments/{path.name}"
    try:
        check_name(name)
    except ValueError as error:
        raise InputError(f"Rename {display_name}: {error}") from None
    document = Document[ExperimentSpec].load(path, ExperimentSpec, display_name)
    document = document.with_overrides(overrides or {})
    if project:
        with document.locate_issues():
            document.spec.validate_references(project)
    return document

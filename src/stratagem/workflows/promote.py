"""`stratagem promote` and `stratagem demote`: set or remove the champion alias."""

from typing import Any

from stratagem.errors import InputError
from stratagem.spec.files import load_experiment
from stratagem.tracking.registry import RegisteredVersion
from stratagem.workflows.experiment.portability import find_portability_problem
from stratagem.workflows.experiment.versions import find_training_run, load_version
from stratagem.workspace import Workspace


def promote_version(workspace: Workspace, experiment_name: str, version: int | None = None) -> dict[str, Any]:
    """Make `version`, or by default the challenger, the champion of the experiment's model.

    Returns:
        The model's `name`, and the version numbers of the new `champion` and of the `previous` one.

    Raises:
        InputError: The version does not exist, or it could not be used for scoring.
    """
    workspace.validate_store()
    registry, model_name = workspace.tracker.registry, workspace.tracker.get_qualified_name(experiment_name)
    with workspace.acquire_shared_lock(), registry.lock_aliases(experiment_name):
        aliases = _get_aliases(workspace, experiment_name)
        if version is None and "challenger" not in aliases:
            raise InputError(
                f"`{model_name}` has no challenger. A run that passes the gate makes one, once there is a champion. "
                "To go back to an earlier version, name it with --version."
            )
        candidate = (
            aliases["challenger"] if version is None else registry.get_version(experiment_name, str(version))
        )
        load_version(workspace, experiment_name, candidate)
        if (run := find_training_run(workspace, candidate)) and (problem := find_portability_problem(run)):
            raise InputError(f"A new process cannot score version {candidate.number}. {problem}")
        registry.set_champion_alias(experiment_name, candidate.number)
    previous_number = aliases["champion"].number if "champion" in aliases else None
    return {"name": model_name, "champion": candidate.number, "previous": previous_number}


def demote_champion(workspace: Workspace, name: str) -> dict[str, Any]:
    """Remove the champion alias of the experiment `name`. The version and the challenger remain.

    Returns:
        The keys of `promote_version`, and the version number of the `challenger`.

    Raises:
        InputError: There is no champion.
    """
    registry, model_name = workspace.tracker.registry, workspace.tracker.get_qualified_name(name)
    with registry.lock_aliases(name):
        if "champion" not in (aliases := _get_aliases(workspace, name)):
            raise InputError(f"`{model_name}` has no champion to demote.")
        registry.delete_alias(name, "champion")
    return {
        "name": model_name,
        "champion": None,
        "previous": aliases["champion"].number,
        "challenger": aliases["challenger"].number if "challenger" in aliases else None,
    }


def _get_aliases(workspace: Workspace, experiment_name: str) -> dict[str, RegisteredVersion]:
    if not (aliases := workspace.tracker.registry.get_aliases(experiment_name)):
        # The likeliest cause is a misspelt name, for which this raises an error with a suggestion.
        load_experiment(workspace.directory, None, experiment_name)
    return aliases

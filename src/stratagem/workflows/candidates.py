"""Finds the runs that trained an experiment's champion and its challenger."""

from stratagem.errors import InputError
from stratagem.workspace import Workspace


def get_aliased_run_ids(workspace: Workspace, experiment_name: str) -> tuple[str, str]:
    """Return the run ids of the champion and the challenger, or raise `InputError` if either is missing."""
    aliases = workspace.tracker.registry.get_aliases(experiment_name)
    run_ids = [version.run_id for alias in ("champion", "challenger") if (version := aliases.get(alias))]
    if len(run_ids) < 2 or not (run_ids[0] and run_ids[1]):
        raise InputError(
            f"`{experiment_name}` is not an experiment whose runs have made both a champion and a challenger. "
            "Name two runs instead: `stratagem status` lists them."
        )
    return run_ids[0], run_ids[1]

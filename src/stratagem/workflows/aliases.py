"""Reads the current aliases of the runs' models, for `status` and the page. A run stores only its initial alias."""

from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Thread

from stratagem.errors import InputError
from stratagem.workspace import Workspace

_TIMEOUT_SECONDS = 20
"""MLflow's client retries an unreachable server for minutes."""


@dataclass(frozen=True)
class CurrentAliases:
    by_run_id: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    """Why the registry could not be read."""


def fetch_current_aliases(workspace: Workspace, experiments: Collection[str]) -> CurrentAliases:
    """Read `champion` and `challenger` from the registry. If `experiments` is empty, MLflow is not imported."""
    if not experiments:
        return CurrentAliases()
    registry = workspace.tracker.registry
    result: Future[dict[str, str]] = Future()

    def fetch_aliases() -> None:
        try:
            by_run_id = {}
            for experiment in experiments:
                versions = registry.get_aliases(experiment)
                for alias in ("challenger", "champion"):
                    if (version := versions.get(alias)) and version.run_id:
                        by_run_id[version.run_id] = alias
            result.set_result(by_run_id)
        except Exception as error:
            result.set_exception(error)

    # A daemon thread, since an executor's thread would keep the process from exiting after the timeout.
    Thread(target=fetch_aliases, daemon=True).start()
    try:
        return CurrentAliases(result.result(_TIMEOUT_SECONDS))
    except Exception as error:
        # Other libraries' messages may repeat the URI with its password.
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}."
        uri = workspace.settings.redacted_tracking_uri
        return CurrentAliases(
            error=f"The aliases are unknown, because the registry at {uri} could not be read: {cause}"
        )

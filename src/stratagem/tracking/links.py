"""The pages of MLflow's UI, as paths to append to the server's address. Imports nothing heavy.

`experiment_id` is None for a run whose pin does not record it.
"""

import os

from stratagem.spec.settings import Settings

REPORT_ARTIFACT = "report.html"
"""The report's path among a run's artifacts."""
SAVED_VIEW_KEY = "stratagem"
"""The key of the saved view that lists an experiment's runs without their trials."""

# The UI starts in its GenAI mode unless the link, or the user's last choice in that browser, selects another.
_UI_MODE_QUERY = "workflowType=machine_learning"

MLFLOW_HOME_PAGE = f"/#/experiments?{_UI_MODE_QUERY}"


def get_mlflow_address(settings: Settings) -> str | None:
    """Return the address at which a browser reaches MLflow's UI, or None if it is unknown."""
    # Tasks may know the server by a host name that no browser resolves, so the variable takes precedence.
    return os.environ.get("STRATAGEM_MLFLOW_UI", "").rstrip("/") or settings.mlflow_server


def format_run_list_page(experiment_id: str | None) -> str:
    if experiment_id is None:
        return MLFLOW_HOME_PAGE
    return f"/#/experiments/{experiment_id}/runs?viewStateShareKey={SAVED_VIEW_KEY}&{_UI_MODE_QUERY}"


def format_run_page(experiment_id: str | None, run_id: str, artifact_path: str | None = None) -> str:
    """Return the page of a run, or of its artifact at `artifact_path`."""
    if experiment_id is None:
        # MLflow looks up the experiment, and opens the run's first tab.
        return f"/#/runs/{run_id}?{_UI_MODE_QUERY}"
    tab = f"/artifacts/{artifact_path}" if artifact_path else ""
    return f"/#/experiments/{experiment_id}/runs/{run_id}{tab}?{_UI_MODE_QUERY}"

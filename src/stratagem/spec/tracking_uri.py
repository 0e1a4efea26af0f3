"""The `MLFLOW_TRACKING_URI` that the user configured, as opposed to one that MLflow exported for another project."""

import os
import re
import sys
from pathlib import Path
from threading import Lock

TRACKING_URI_VARIABLE = "MLFLOW_TRACKING_URI"

_configured_uri: str | None = None
"""The variable's last value that `mlflow.set_tracking_uri` did not write. None until one has been read."""
_lock = Lock()


def get_configured_tracking_uri() -> str | None:
    """Return `MLFLOW_TRACKING_URI` as the user set it, or None if it does not override a project's `mlflow`.

    `mlflow.set_tracking_uri` overwrites the variable, which would redirect every project that the process or its
    subprocesses open afterwards.
    """
    global _configured_uri
    # `_is_set_through_mlflow` removes the variable for an instant, during which no other thread may read it here.
    with _lock:
        uri = os.environ.get(TRACKING_URI_VARIABLE, "")
        if uri == _configured_uri or not _is_set_through_mlflow(uri):
            _configured_uri = uri
        elif _configured_uri is None:
            import psutil

            # The environment that the process started with.
            _configured_uri = psutil.Process().environ().get(TRACKING_URI_VARIABLE, "")
    return None if _is_project_database(_configured_uri) else _configured_uri or None


def _is_set_through_mlflow(uri: str) -> bool:
    """Return whether `uri` is the value of the last call of `mlflow.set_tracking_uri`, without importing MLflow."""
    mlflow = sys.modules.get("mlflow")
    # The attribute is missing while another thread is importing MLflow.
    if mlflow is None or not hasattr(mlflow, "is_tracking_uri_set"):
        return False
    # Both functions fall back to the variable, so it is removed to see only what was set in code.
    original_value = os.environ.pop(TRACKING_URI_VARIABLE, None)
    try:
        return bool((mlflow.is_tracking_uri_set() or not uri) and mlflow.get_tracking_uri() == uri)
    finally:
        if original_value is not None:
            os.environ[TRACKING_URI_VARIABLE] = original_value


def _is_project_database(uri: str) -> bool:
    """Return whether `uri` is a project's default MLflow database, as a notebook's subprocess may inherit."""
    if uri.startswith("sqlite:///"):
        path = Path(uri.removeprefix("sqlite:///"))
        return path.name == "mlflow.db" and (
            path.parent.name == ".stratagem" or path.with_name("catalog.db").exists()
        )
    return bool(re.match(r"postgres.*search_path(=|%3D)stratagem_mlflow\b", uri))


# Record the value before a later `mlflow.set_tracking_uri` overwrites it.
get_configured_tracking_uri()

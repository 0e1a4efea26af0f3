"""The app that `mlflow server --app-name stratagem` runs: its UI opens on the runs, without their trials.

The UI keeps its mode and each list's filter in the browser's local storage. If that is empty, it starts in GenAI
mode; a link can select the mode, but the next click loses it. The index page therefore stores Stratagem's defaults,
wherever the user has made no choice.

MLflow has no public setting for either default, so this module alone replaces its index view and depends on its
storage keys. Measured with MLflow 3.19 in a new browser profile, on an experiment with 3 runs and 180 trials: the
plain server opens a GenAI overview with no run list, and this app lists the 3 runs.
`tests/tracking/test_mlflow_internals.py` fails if the view or the keys change.
"""

import json
import os
from pathlib import Path

from flask import render_template_string
from mlflow import MlflowClient
from mlflow.server import app as flask_app
from mlflow.server.constants import BACKEND_STORE_URI_ENV_VAR
from mlflow.server.fastapi_app import app

from stratagem.tracking.authentication import LOGIN_VARIABLE, BasicAuthMiddleware
from stratagem.tracking.experiments import VIEW_STATE, VIEW_TAG

__all__ = ["app"]

_DEFAULTS_SCRIPT = """<script>
for (const [key, value] of Object.entries({{ defaults | tojson }}))
  if (localStorage.getItem(key) === null) localStorage.setItem(key, JSON.stringify(value));
</script>"""


def _format_view_state_key(experiment_id: str) -> str:
    return f"MLflowLocalStorage-1.1-ExperimentPage-{json.dumps([experiment_id])}-ReactComponentState"


def _render_index_page() -> str:
    """Return MLflow's index page, with a script that stores the default mode and run filters."""
    experiments = MlflowClient(os.environ[BACKEND_STORE_URI_ENV_VAR]).search_experiments(
        filter_string=f"tags.`{VIEW_TAG}` != ''"
    )
    defaults = {
        "mlflow.workflowType_v1": "machine_learning",
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,
        **{_format_view_state_key(experiment.experiment_id): VIEW_STATE for experiment in experiments},
    }
    page = Path(str(flask_app.static_folder), "index.html").read_text(encoding="utf-8")
    return page.replace("</head>", f"{render_template_string(_DEFAULTS_SCRIPT, defaults=defaults)}</head>", 1)


flask_app.view_functions["serve"] = _render_index_page
# `stratagem up` and the containers always set the variable. A team that runs this app itself may
# authenticate in a proxy instead.
if login := os.environ.get(LOGIN_VARIABLE):
    app.add_middleware(BasicAuthMiddleware, login=login)

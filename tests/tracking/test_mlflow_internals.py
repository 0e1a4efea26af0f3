"""Fails when MLflow changes an internal that Stratagem depends on, or no longer needs one of its workarounds."""

import inspect
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import pytest
import sqlalchemy as sa
from mlflow import MlflowClient
from mlflow.utils import mlflow_tags

from stratagem.tracking import relocation, tags
from stratagem.tracking.preload import MLFLOW_REGISTRY_MODULES, MLFLOW_TRACKING_MODULES

# Each script runs in a new process, since loading a model or the UI changes MLflow for the whole process.
HOOKED_FUNCTIONS_SCRIPT = """
import inspect
import mlflow.pyfunc
from mlflow.pyfunc import scoring_server

for function in (
    mlflow.pyfunc._validate_prediction_input, scoring_server.parse_csv_input, scoring_server.infer_and_parse_data
):
    print(*inspect.signature(function).parameters)
"""

INDEX_VIEW_SCRIPT = """
from mlflow.server import app
from mlflow.server.constants import BACKEND_STORE_URI_ENV_VAR

print(app.url_map.bind("localhost").match("/")[0])
"""


def run_script(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()


def test_the_functions_that_a_loaded_model_wraps_have_the_expected_parameters():
    assert run_script(HOOKED_FUNCTIONS_SCRIPT) == [
        "data params input_schema params_schema flavor",
        "csv_input schema",
        "data schema",
    ]


def test_the_index_page_is_served_by_the_view_that_the_ui_module_replaces():
    assert run_script(INDEX_VIEW_SCRIPT) == ["serve"]


def test_the_ui_reads_the_storage_keys_that_the_index_page_sets():
    scripts = Path(str(files("mlflow")), "server/js/build/static/js").glob("*.js")
    missing_keys = {
        b"mlflow.workflowType",
        b"mlflow.assistant.fab.autoOpenedOnFirstLoad",
        b"MLflowLocalStorage",
        b"ReactComponentState",
        b"mlflow.sharedViewState",
    }
    for content in map(Path.read_bytes, scripts):
        missing_keys = {key for key in missing_keys if key not in content}
    assert not missing_keys


def test_the_system_tags_are_spelled_as_in_mlflow():
    keys = {value for name, value in vars(tags).items() if name.endswith("_TAG")} - {tags.EXPERIMENT_KIND_TAG}
    assert keys <= {value for value in vars(mlflow_tags).values() if isinstance(value, str)}


@pytest.mark.parametrize("name", [*MLFLOW_TRACKING_MODULES, *MLFLOW_REGISTRY_MODULES])
def test_the_preloaded_modules_exist(name):
    assert find_spec(name)


def test_the_columns_that_a_relocation_updates_exist(workspace):
    workspace.tracker.initialize()
    inspector = sa.inspect(sa.create_engine(workspace.settings.tracking_uri, poolclass=sa.NullPool))
    for table_name, column_name in (*relocation._LOCATION_COLUMNS, ("datasets", "dataset_source")):
        assert column_name in {column["name"] for column in inspector.get_columns(table_name)}


def test_the_client_still_cannot_change_an_artifact_location():
    assert not [
        name
        for name, method in inspect.getmembers(MlflowClient, inspect.isfunction)
        if name.startswith(("update_", "set_", "move_"))
        and {"artifact_location", "artifact_uri"} & inspect.signature(method).parameters.keys()
    ]


def test_the_client_still_uploads_a_copys_artifact_to_the_original(workspace, tmp_path):
    client, original_directory = workspace.tracker.initialize(), tmp_path / "original"
    run_id = client.create_run(client.create_experiment("copied", original_directory.as_uri())).info.run_id
    client.log_text(run_id, "", "first.txt")
    copy_uri = f"sqlite:///{tmp_path / 'copy.db'}"
    with closing(sqlite3.connect(workspace.settings.home / "mlflow.db")) as database:
        database.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    with sa.create_engine(copy_uri, poolclass=sa.NullPool).begin() as connection:
        connection.execute(
            sa.text("UPDATE runs SET artifact_uri = :uri"), {"uri": (tmp_path / "copy").as_uri()}
        )
    MlflowClient(copy_uri).log_text(run_id, "", "second.txt")
    assert list(original_directory.rglob("second.txt"))

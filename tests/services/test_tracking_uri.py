"""`mlflow.set_tracking_uri` does not redirect the projects that are opened afterwards."""

import os

import mlflow
import pytest

from stratagem.spec.settings import Settings
from stratagem.workflows.experiment import runner
from stratagem.workspace import Workspace
from tests.workflows.experiment.mlflow_runs import list_child_runs
from tests.workflows.experiment.prepared import prepare_run

TEAM_SERVER = "https://team.example"


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    mlflow.set_tracking_uri(None)
    monkeypatch.setattr("stratagem.spec.tracking_uri._configured_uri", None)
    (tmp_path / "experiments").mkdir()
    (tmp_path / "stratagem.yaml").write_text("name: shop\nsources: {rows: {path: rows.csv}}\n")
    yield tmp_path
    mlflow.set_tracking_uri(None)


def get_tracking_uri(directory):
    return Workspace(directory).settings.tracking_uri


def test_set_tracking_uri_overrides_neither_the_default_nor_the_file(project_directory):
    mlflow.set_tracking_uri("https://other.example")
    assert get_tracking_uri(project_directory) == f"sqlite:///{project_directory}/.stratagem/mlflow.db"
    with (project_directory / "stratagem.yaml").open("a") as file:
        file.write(f"mlflow: {TEAM_SERVER}\n")
    assert get_tracking_uri(project_directory) == TEAM_SERVER
    assert mlflow.get_tracking_uri() == os.environ["MLFLOW_TRACKING_URI"] == "https://other.example"


def test_the_variable_that_the_user_set_applies_before_and_after_set_tracking_uri(project_directory):
    os.environ["MLFLOW_TRACKING_URI"] = TEAM_SERVER
    assert get_tracking_uri(project_directory) == TEAM_SERVER
    mlflow.set_tracking_uri("https://other.example")
    assert get_tracking_uri(project_directory) == TEAM_SERVER
    os.environ["MLFLOW_TRACKING_URI"] = "https://third.example"
    assert get_tracking_uri(project_directory) == "https://third.example"


@pytest.mark.parametrize("database", [None, "postgresql://db.example/other"])
def test_an_inherited_uri_of_another_projects_database_is_ignored(project_directory, database):
    other = Settings(project_directory / "other/.stratagem", "", database, None, {})
    os.environ["MLFLOW_TRACKING_URI"] = other.redacted_tracking_uri
    assert get_tracking_uri(project_directory) == f"sqlite:///{project_directory}/.stratagem/mlflow.db"


def test_worker_processes_log_their_trials_to_the_projects_own_mlflow(project_directory, monkeypatch):
    other_database = project_directory / "other.db"
    mlflow.set_tracking_uri(f"sqlite:///{other_database}")
    run = prepare_run(Workspace(project_directory), **{"tune.workers": 2, "model": "linear"})
    # `prepare_run` has written the output of `features`, so the steps before `tune` are skipped.
    run_step = runner.run_step
    monkeypatch.setattr(runner, "run_step", lambda run, name: name == "tune" and run_step(run, name))
    runner.run_steps(run, until="tune")
    assert len(list_child_runs(run)) == 2
    assert not other_database.exists()

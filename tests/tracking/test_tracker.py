"""`Tracker`: experiments, idempotent logging, concurrent workers and login errors."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from stratagem.errors import InputError
from stratagem.storage.store import TableRef
from stratagem.tuning.trial import Trial
from stratagem.workflows.experiment import recording, termination
from stratagem.workspace import Workspace
from tests.workflows.experiment.mlflow_runs import (
    create_trial_logger,
    get_mlflow_run,
    load_artifact,
)
from tests.workflows.experiment.prepared import prepare_run


def test_an_experiment_is_marked_for_model_training_and_accepts_runs_after_it_was_deleted(workspace):
    first = prepare_run(workspace)
    workspace.tracker.get_client().delete_experiment(recording.get_experiment_id(first))
    experiment = workspace.tracker.get_client().get_experiment(
        recording.get_experiment_id(prepare_run(workspace, name=first.name))
    )
    assert experiment.name == f"shop_{first.name}"
    assert workspace.tracker.get_client().get_run(first.id).info.lifecycle_stage == "deleted"
    termination.fail_run(first, "A deleted run can still end.")
    assert experiment.tags["mlflow.experimentKind"] == "custom_model_development"


def test_logging_is_idempotent(workspace):
    run, table = (
        prepare_run(workspace),
        TableRef(path="d", columns='{"fields": [{"name": "a", "type": "double"}]}'),
    )
    for _ in range(2):
        workspace.tracker.log_table(run.id, "rules.json", [{"rule": "a", "got": 1}])
        recording.log_dataset(run, table, row_count=5)
        recording.log_funnel(run, {"train": 4})
        workspace.tracker.log_metrics(
            run.id, {"auc": float("nan"), "r2": None, "share of country = 'NO'": 0.5}
        )
    assert json.loads(load_artifact(run, "rules.json")) == {"columns": ["rule", "got"], "data": [["a", 1]]}
    assert get_mlflow_run(run).data.metrics == {"funnel/train": 4, "share of country _ _NO__c155d4": 0.5}
    (dataset_input,) = get_mlflow_run(run).inputs.dataset_inputs
    assert json.loads(dataset_input.dataset.source) == {"uri": workspace.store.get_uri("d")}


def test_workers_can_log_the_same_best_trial_concurrently(workspace):
    run = prepare_run(workspace)
    trials = {
        number: Trial(number=number, worker=0, params={}, started=0, ended=number, value=number)
        for number in range(1, 11)
    }

    def log_best_trials(_):
        for count in trials:
            create_trial_logger(run).log_best_trials({count: trials[count]})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(log_best_trials, range(4)))
    assert [
        point.value for point in workspace.tracker.get_client().get_metric_history(run.id, "cv/auc")
    ] == list(trials)


def test_a_refused_login_raises_an_input_error_without_the_password(workspace, monkeypatch):
    class UnauthorizedHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, "")
    with HTTPServer(("127.0.0.1", 0), UnauthorizedHandler) as http_server:
        Thread(target=http_server.handle_request, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ml:secret@127.0.0.1:{http_server.server_port}")
        with pytest.raises(
            InputError, match=f"MLflow at http://127.0.0.1:{http_server.server_port} refused the login"
        ):
            Workspace(workspace.directory).tracker.open_experiment("churn")

"""A run as MLflow shows it: its name, definitions, inputs, description and final state."""

import json
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from stratagem.catalog.captures import Capture
from stratagem.tuning.trial import Trial
from stratagem.workflows.experiment import recording, termination, tune
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.model_outputs import RegisterOutput, TuneOutput
from stratagem.workspace import Workspace
from tests.workflows.experiment.mlflow_runs import (
    create_trial_logger,
    get_mlflow_run,
    list_child_runs,
    load_artifact,
)
from tests.workflows.experiment.prepared import finish_run, prepare_run
from tests.workflows.experiment.server import run_mlflow_server


def test_a_run_logs_its_definitions_with_the_overrides(workspace):
    run = prepare_run(workspace, **{"tune.trials": 7})
    assert get_mlflow_run(run).data.params["tune.trials"] == "7"
    assert get_mlflow_run(run).data.tags["fingerprint"] == run.pin.fingerprint
    assert "trials: 7" in load_artifact(run, f"definitions/experiments/{run.name}.yaml")
    assert "name: shop" in load_artifact(run, "definitions/stratagem.yaml")


def test_a_failed_run_leaves_no_trial_running_and_can_still_finish(workspace):
    run = prepare_run(workspace)
    create_trial_logger(run).log_trial(Trial(number=0, worker=0, params={}, started=1))
    recording.terminate_mlflow_run(run, "the disk is full")
    assert (get_mlflow_run(run).info.status, get_mlflow_run(run).data.tags["cause"]) == (
        "FAILED",
        "the disk is full",
    )
    assert [child.info.status for child in list_child_runs(run)] == ["KILLED"]
    recording.terminate_mlflow_run(run, None)
    assert (get_mlflow_run(run).info.status, get_mlflow_run(run).data.tags.get("cause")) == ("FINISHED", None)


def test_runs_are_numbered_and_named_for_their_overrides(workspace):
    first = prepare_run(workspace)
    overridden_run = prepare_run(workspace, name=first.name, **{"tune.trials": 7, "model": "linear"})
    workspace.tracker.get_client().delete_run(overridden_run.id)
    long_named_run = prepare_run(workspace, name=first.name, slices=["x" * 300])
    assert get_mlflow_run(first).info.run_name == f"{first.name} #1"
    assert get_mlflow_run(overridden_run).info.run_name == f"{first.name} #2: tune.trials=7, model=linear"
    assert get_mlflow_run(long_named_run).info.run_name == f'{first.name} #3: slices=["{"x" * 300}'[:99] + "…"


def test_each_target_of_a_rule_is_a_separate_parameter(workspace):
    run = prepare_run(
        workspace, stratify={"rules": [{"where": "a", "share": "30%"}, {"where": "b", "count": 5}]}
    )
    params = get_mlflow_run(run).data.params
    assert (params["stratify.rules.0.share"], params["stratify.rules.1.count"]) == ("0.3", "5")


def test_lineage_leads_from_the_captures_through_the_data_set_to_the_model(workspace):
    run = prepare_run(workspace)
    number, dataset = run.pin.captures["rows"], run.get_output(FeaturesOutput).dataset
    columns = [{"name": "tags", "type": {"type": "array", "elementType": "string"}}]
    capture = {"source": "rows", "number": number, "version": "v", "meaning": {}, "columns": columns}
    capture |= {"frontier": "2024-03-11", "began": "2024-03-11T00:00:00Z"}
    workspace.catalog.captures.create_capture(Capture.model_validate(capture))
    recording.log_dataset(run, dataset, row_count=2000)
    finish_run(run)
    inputs = {
        dataset_input.tags[0].value: dataset_input.dataset
        for dataset_input in get_mlflow_run(run).inputs.dataset_inputs
    }
    assert inputs["source"].digest == get_mlflow_run(run).data.params["data.rows"] == f"2024-03-11 #{number}"
    assert json.loads(inputs["training"].profile)["sources"] == {"rows": inputs["source"].digest}
    model = workspace.tracker.get_client().get_logged_model(
        get_mlflow_run(run).outputs.model_outputs[0].model_id
    )
    assert {metric.dataset_digest for metric in model.metrics} == {inputs["training"].digest}
    version = workspace.tracker.get_client().get_model_version(f"shop_{run.name}", "1")
    assert version.tags["dataset"] == inputs["training"].digest
    assert "The model passed the gate, and version 1 became the champion." in version.description
    assert (
        float(get_mlflow_run(run).data.params["best.num_leaves"])
        == run.get_output(TuneOutput).best.params["num_leaves"]
    )


def test_a_failure_is_described_as_text_until_the_run_resumes(workspace):
    run = prepare_run(workspace)
    run = replace(run, pin=run.pin.model_copy(update={"origin": {"airflow.url": "http://localhost/a__b__c"}}))
    recording.terminate_mlflow_run(run, "no column `<img src=x>`.\n\n# *Did* you mean [a](b)?")
    html = MarkdownIt().render(get_mlflow_run(run).data.tags["mlflow.note.content"])
    assert "<p>no column <code>&lt;img src=x&gt;</code>. # *Did* you mean [a](b)?</p>" in html
    assert '<a href="http://localhost/a__b__c">Airflow run</a>' in html
    recording.resume_mlflow_run(run)
    assert (get_mlflow_run(run).info.status, get_mlflow_run(run).data.tags.get("cause")) == ("RUNNING", None)
    assert "failed" not in get_mlflow_run(run).data.tags["mlflow.note.content"]


def test_a_worker_that_outlives_its_run_leaves_no_child_running(workspace):
    run, trial = prepare_run(workspace), Trial(number=0, worker=0, params={"depth": 2}, started=1)
    termination.fail_run(run, KeyboardInterrupt())
    trial_logger = create_trial_logger(run)
    tune._log_trial(run, trial_logger, trial)
    assert list_child_runs(run) == []
    tune._log_trial(
        run, trial_logger, trial.model_copy(update={"state": "complete", "value": 0.7, "ended": 2})
    )
    assert [(child.info.status, child.data.params) for child in list_child_runs(run)] == [
        ("FINISHED", {"depth": "2"})
    ]


@pytest.fixture
def server(tmp_path):
    """The URL of a tracking server that also stores the artifacts."""
    with run_mlflow_server(tmp_path, "sqlite:///m.db") as address:
        yield address


def test_a_run_is_compared_with_the_champion_through_a_server_and_prints_nothing(
    workspace, server, monkeypatch, capfd
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    remote_workspace = Workspace(workspace.directory)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    second = finish_run(prepare_run(remote_workspace, like=finish_run(prepare_run(remote_workspace))))
    register_output = second.get_output(RegisterOutput)
    assert (register_output.alias, register_output.model_uri.partition(":")[0]) == (
        "challenger",
        "mlflow-artifacts",
    )
    assert "Not clearly worse than the champion overall" in get_mlflow_run(second).data.tags["gate_reasons"]
    assert len(list_child_runs(second)) == 2
    assert capfd.readouterr() == ("", "")

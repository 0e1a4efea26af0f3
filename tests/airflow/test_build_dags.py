"""Tests of the DAGs that `build_dags` and `experiment_group` define, without a scheduler."""

import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest.mock import Mock

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import DAG, RetryAction

from stratagem.airflow import experiment_group
from stratagem.airflow.retries import TransientErrorRetryPolicy
from stratagem.demo.files import ensure_demo_directory
from stratagem.errors import InputError, SourceBehindError

LABEL = "label: {source: plays, agg: any, horizon: 7d}\n"


@pytest.fixture
def project_directory(tmp_path):
    return ensure_demo_directory(tmp_path / "project")


def parse_dags(directory):
    bag = DagBag(directory)
    assert bag.import_errors == {}
    return bag.dags


def get_upstream_ids(dag):
    return {task.task_id: task.upstream_task_ids for task in dag.tasks}


def test_calling_build_dags_in_a_dag_file_registers_the_dags(project_directory):
    assert set(parse_dags(project_directory)) == {
        f"streaming_{name}" for name in ("facts", "cohorts", "churn", "churn_scores")
    }


def test_invalid_experiment_keeps_its_scoring_dag_and_dag_ids_do_not_collide(project_directory):
    (project_directory / "experiments/churn_scores.yaml").write_text("lable: {}\nscore: true")
    scoring_dag_ids = {
        name for name, dag in parse_dags(project_directory).items() if dag.task_ids == ["score"]
    }
    assert scoring_dag_ids == {"streaming_churn.scores", "streaming_churn_scores_scores"}


def test_the_experiment_is_a_chain_with_one_mapped_task(project_directory):
    dag = parse_dags(project_directory)["streaming_churn"]
    order = ["labels", "stratify", "features", "tune.create_study", "tune.worker", "tune.best"]
    order += ["train", "evaluate", "register"]
    assert get_upstream_ids(dag) == {name: set(order[:index][-1:]) for index, name in enumerate(order)}
    assert [task.task_id for task in dag.tasks if task.is_mapped] == ["tune.worker"]


def test_the_labels_task_starts_the_run(project_directory, monkeypatch):
    run = Mock(id="abc")
    monkeypatch.setattr("stratagem.airflow.runs.start_experiment_run", lambda *_: run)
    monkeypatch.setattr("stratagem.workflows.experiment.links.get_run_url", lambda _: None)
    labels = parse_dags(project_directory)["streaming_churn"].get_task("labels")
    assert labels.open_run(Mock(), {}) is run


def test_sources_captured_for_cohorts_come_after_them(project_directory):
    project = project_directory / "stratagem.yaml"
    project.write_text(project.read_text().replace("searches: {", "searches: {capture: cohorts, "))
    dags = parse_dags(project_directory)
    assert get_upstream_ids(dags["streaming_facts"])["publish"] == {"day", "capture_signups", "capture_plays"}
    assert get_upstream_ids(dags["streaming_cohorts"])["capture_searches"] >= {
        "cohort_active",
        "cohort_worldwide",
    }
    assert "capture_searches" in get_upstream_ids(dags["streaming_cohorts"])["publish"]


def test_schedules_are_in_the_projects_time_zone(project_directory):
    project = project_directory / "stratagem.yaml"
    project.write_text(project.read_text() + "timezone: Asia/Tokyo\n")
    (project_directory / "experiments/weekly.yaml").write_text(LABEL + 'schedule: "0 6 * * 1"')
    dags = parse_dags(project_directory)
    timetables = [dags[name].timetable for name in ("streaming_facts", "streaming_weekly")]
    assert [(timetable.expression, timetable.timezone) for timetable in timetables] == [
        ("0 2 * * *", "Asia/Tokyo"),
        ("0 6 * * 1", "Asia/Tokyo"),
    ]
    assert not dags["streaming_churn"].timetable.can_be_scheduled


@pytest.mark.parametrize(
    ("file", "text", "dag_id", "message"),
    [
        ("typo.yaml", LABEL + "cohort: activ", "streaming_typo", "experiments/typo.yaml:2"),
        ("torn.yaml", "label: {source", "streaming_torn", "experiments/torn.yaml:1"),
        ("my copy.yaml", LABEL, "streaming_my.copy", "Rename experiments/my copy.yaml"),
    ],
)
def test_invalid_experiment_shows_its_error_and_other_dags_still_load(
    project_directory, file, text, dag_id, message
):
    (project_directory / "experiments" / file).write_text(text)
    dags = parse_dags(project_directory)
    assert len(dags) == 5
    assert "mistake" in dags[dag_id].tags
    assert message in dags[dag_id].description
    assert message in dags[dag_id].doc_md


def test_an_experiment_may_have_the_name_of_a_daily_dag(project_directory):
    (project_directory / "experiments/facts.yaml").write_text(LABEL)
    dags = parse_dags(project_directory)
    assert "capture_plays" in dags["streaming_facts"].task_ids
    assert "labels" in dags["streaming_facts.experiment"].task_ids


def test_every_dag_has_docs_and_tags_and_updates_an_asset(project_directory):
    dags = parse_dags(project_directory)
    for dag in dags.values():
        assert dag.doc_md
        assert dag.tags == {"stratagem", "streaming"}
        assert any(task.outlets for task in dag.tasks)
    churn = dags["streaming_churn"]
    assert "    cohort: active\n" in churn.doc_md
    assert [asset.name for asset in churn.get_task("labels").inlets] == ["streaming_cohort_active"]
    assert [asset.name for asset in churn.get_task("register").outlets] == ["streaming_churn_model"]


def test_a_task_builds_no_other_experiment_and_no_form(project_directory, monkeypatch):
    (project_directory / "experiments/other.yaml").write_text(LABEL)
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", "streaming_other")
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_TASK_ID", "train")
    dags = parse_dags(project_directory)
    assert set(dags) == {"streaming_facts", "streaming_cohorts", "streaming_other"}
    assert not dags["streaming_other"].params


def test_experiment_group_can_be_added_twice_and_keeps_the_dag_settings(project_directory):
    with DAG(
        "mine", default_args={"retries": 5, "on_failure_callback": print}, on_failure_callback=len
    ) as dag:
        first = experiment_group(project_directory, "churn")
        second = experiment_group(
            project_directory, "churn", overrides={"tune.trials": 5}, default_args={"pool": "ml"}
        )
        first >> second
    assert get_upstream_ids(dag)["churn__1.labels"] == {"churn.register"}
    assert {task.first_task_id for task in second if not task.is_mapped} == {"churn__1.labels"}
    assert {task.pool for task in second} == {"ml"}
    for task in dag.tasks:
        assert (task.retries, task.on_failure_callback[0], len(task.on_failure_callback)) == (5, print, 2)
        assert isinstance(task.retry_policy, TransientErrorRetryPolicy)
    assert dag.on_failure_callback[0] is len
    assert not dag.params


def test_group_of_an_unknown_experiment_is_rejected(project_directory):
    with DAG("mine"), pytest.raises(InputError, match="Did you mean `churn`"):
        experiment_group(project_directory, "chrun")


def list_imported_modules(statement, *arguments):
    script = f"import json, runpy, sys; {statement}; print(json.dumps(list(sys.modules)))"
    output = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, check=True
    ).stdout
    return set(json.loads(output.splitlines()[-1]))


def test_the_plugin_is_installed_and_loads_neither_the_page_nor_the_dags():
    modules = list_imported_modules(
        "from airflow.plugins_manager import _get_plugins; from airflow.listeners.listener import *; "
        "assert [plugin.name for plugin in _get_plugins()[0]].count('stratagem') == 1; "
        "assert not get_listener_manager().has_listeners"
    )
    assert {name for name in modules if name.startswith("stratagem.")} == {
        f"stratagem.{name}" for name in ("errors", "airflow", "airflow.plugin", "airflow.urls")
    }


def test_parsing_imports_nothing_heavy():
    modules = list_imported_modules(
        "runpy.run_path(sys.argv[1])", Path(__file__).parents[2] / "dags/stratagem_dags.py"
    )
    assert "stratagem.airflow.experiment" in modules
    assert not modules & {"pyspark", "mlflow", "optuna", "pulp", "lightgbm", "sklearn"}


@pytest.mark.parametrize(
    ("error", "reschedule_count", "action"),
    [
        (OSError("disk"), 0, RetryAction.RETRY),
        (InputError("typo"), 0, RetryAction.FAIL),
        (SourceBehindError("late"), 0, RetryAction.RESCHEDULE),
        (SourceBehindError("late"), 5, RetryAction.RESCHEDULE),
        (SourceBehindError("late"), 6, RetryAction.FAIL),
    ],
)
def test_retry_policy_retries_transient_errors_reschedules_late_sources_and_fails_input_errors(
    error, reschedule_count, action
):
    policy = TransientErrorRetryPolicy(wait_for_sources=timedelta(hours=1))
    assert policy.evaluate(error, 1, 2, {"task_reschedule_count": reschedule_count}).action == action

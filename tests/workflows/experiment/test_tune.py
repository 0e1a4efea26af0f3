"""The `tune` step: local workers, child runs, reuse and invalid settings."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import psutil
import pytest
import sqlalchemy as sa

from stratagem.catalog import database
from stratagem.errors import InputError
from stratagem.workflows.experiment import runner, tune, worker_limit
from stratagem.workflows.experiment.launcher import start_launcher
from stratagem.workflows.experiment.model_outputs import TuneOutput
from stratagem.workflows.experiment.previous import find_previous_best_params
from stratagem.workflows.experiment.summary import summarize_run
from stratagem.workspace import Workspace
from tests.tuning.harness import create_empty_database
from tests.workflows.experiment.mlflow_runs import list_child_runs
from tests.workflows.experiment.prepared import finish_run, make_working_table, prepare_run

# Enough boosting rounds that the search is still running when the test kills it.
SLOW_MODEL_OVERRIDES = {"model.params.num_iterations": 1500, "model.params.num_leaves": 4}


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database_workspace(request, workspace):
    """The project of `workspace`, on each supported database."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRATAGEM_DATABASE", create_empty_database(request) or "")
        yield Workspace(workspace.directory)


def run_local_workers(run):
    with start_launcher(run) as launcher:
        tune.run_local_workers(run, launcher)


def list_children_by_trial(run):
    return sorted(list_child_runs(run), key=lambda child: int(child.data.tags["trial"]))


@contextmanager
def pause_during_trial(run, caller):
    """Yield the worker processes of `caller` during a trial. The study's lock is held, so no trial can end."""
    deadline = time.time() + 120
    while time.time() < deadline:
        with run.workspace.catalog.acquire_mutex(f"study {run.id}"):
            if any(trial.state == "running" for trial in tune._open_study(run).list_trials()):
                (launcher,) = [process for process in caller.children() if run.id in process.cmdline()]
                yield launcher.children()
                return
        time.sleep(0.1)
    pytest.fail("no trial started")


def test_local_workers_share_the_budget_and_each_trial_is_a_child_run(database_workspace, capfd):
    run = prepare_run(database_workspace, tune={"trials": 15, "workers": 3, "metric": "auc"})
    runner.create_study(run)
    run_local_workers(run)
    assert len(list_child_runs(run, "attributes.status = 'FINISHED'")) == 15
    client = database_workspace.tracker.get_client()
    earlier_points = client.get_metric_history(run.id, "cv/auc")
    runner.run_step(run, "tune")

    tune_output = run.get_output(TuneOutput)
    assert len({trial.worker for trial in tune_output.trials}) > 1
    assert tune_output.best.value == max(trial.value for trial in tune_output.trials) > 0.8
    assert client.get_run(run.id).data.metrics == {"cv/auc": tune_output.best.value}
    assert max(earlier_points, key=lambda point: point.step).value == tune_output.best.value
    assert len(client.get_metric_history(run.id, "cv/auc")) == len(earlier_points)
    files = {artifact.path.removeprefix("tuning/") for artifact in client.list_artifacts(run.id, "tuning")}
    assert files == {"history.png", "importances.png", "timeline.png", "importances.json", "trials.json"}
    for trial, child in zip(tune_output.trials, list_children_by_trial(run), strict=True):
        scores = {f"cv/auc_fold_{fold}": score for fold, score in enumerate(trial.scores, 1)}
        assert child.data.metrics == {"cv/auc": trial.value} | scores
        assert child.data.params == {name: str(value).lower() for name, value in trial.params.items()}
        assert (child.data.tags["state"], child.data.tags["worker"]) == (trial.state, str(trial.worker))
    assert capfd.readouterr() == ("", "")


def test_local_workers_start_no_jvm_and_killing_them_loses_no_trial(database_workspace):
    run = prepare_run(
        database_workspace, tune={"trials": 3, "workers": 2, "folds": 2}, **SLOW_MODEL_OVERRIDES
    )
    runner.create_study(run)
    with ThreadPoolExecutor() as pool:
        search_future = pool.submit(run_local_workers, run)
        with pause_during_trial(run, psutil.Process()) as workers:
            assert [worker.children() for worker in workers] == [[], []]
            for worker in workers:
                worker.kill()
        search_future.result()
    runner.run_step(run, "tune")
    statuses = sorted(child.info.status for child in list_child_runs(run))
    assert (statuses[:3], set(statuses[3:])) == (["FINISHED"] * 3, {"KILLED"})
    assert len(statuses) == len(run.get_output(TuneOutput).trials)


def test_local_workers_exit_with_their_caller_and_a_retry_closes_their_child_runs(database_workspace):
    run = prepare_run(
        database_workspace, tune={"trials": 3, "workers": 1, "folds": 2}, **SLOW_MODEL_OVERRIDES
    )
    runner.create_study(run)
    script = (
        "import sys; from stratagem.workflows.experiment import runner; from stratagem.workspace import Workspace\n"
        "runner.STEPS = {'tune': {'tune'}}\n"
        "runner.run_steps(runner.Run.open(Workspace(sys.argv[1]), sys.argv[2]))"
    )
    command = [sys.executable, "-c", script, database_workspace.directory, run.id]
    with subprocess.Popen(command) as caller, pause_during_trial(run, psutil.Process(caller.pid)) as workers:
        caller.kill()
        assert psutil.wait_procs(workers, timeout=30)[1] == []
    runner.run_worker(run, 0)
    assert sorted(child.info.status for child in list_child_runs(run)) == ["FINISHED"] * 3 + ["KILLED"]


def test_the_database_password_is_in_nothing_that_a_run_stores_or_prints(database_workspace, capfd, caplog):
    if not database_workspace.settings.database:
        pytest.skip("SQLite has no password")
    caplog.set_level("DEBUG")
    run = finish_run(prepare_run(database_workspace))
    stored_texts = [repr(summarize_run(run)), caplog.text, *capfd.readouterr()]
    for component in ("catalog", "optuna", "mlflow"):
        with database.connect_database(database_workspace.settings, component).connect() as connection:
            tables = sa.inspect(connection).get_table_names()
            assert tables
            stored_texts += [
                str(connection.exec_driver_sql(f'SELECT t::text FROM "{name}" t').scalars().all())
                for name in tables
            ]
    stored_texts += [
        file.read_text("latin-1") for file in database_workspace.settings.home.rglob("*") if file.is_file()
    ]
    assert not [text for text in stored_texts if "s3cret" in text]


def test_a_reused_search_has_its_children_once(workspace):
    first = finish_run(prepare_run(workspace), "tune")
    second = finish_run(prepare_run(workspace, like=first), "tune")
    runner.run_step(second, "tune")
    assert second.get_output(TuneOutput) == first.get_output(TuneOutput)
    assert [child.data.metrics for child in list_children_by_trial(second)] == [
        child.data.metrics for child in list_children_by_trial(first)
    ]


def test_other_data_or_another_metric_starts_a_new_study(database_workspace):
    first = finish_run(prepare_run(database_workspace), "tune")
    later = finish_run(prepare_run(database_workspace, make_working_table(seed=1), name=first.name), "tune")
    by_auc = finish_run(prepare_run(database_workspace, name=first.name, **{"tune.metric": "auc"}), "tune")
    searches = [run.get_output(TuneOutput) for run in (first, later, by_auc)]
    assert len({search.study for search in searches}) == len({search.best.value for search in searches}) == 3
    assert [len(search.trials) for search in searches] == [2, 2, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"tune.folds": 12}, "tune.folds: too few days for 12 folds"),
        ({"tune.metric": "rmse"}, "tune.metric: `rmse` cannot judge a binary label"),
        ({"model.params.depth": 3}, "model.params.depth: no LightGBM parameter `depth`"),
    ],
)
def test_invalid_settings_are_rejected_before_any_worker_starts(workspace, overrides, message):
    with pytest.raises(InputError, match=message):
        runner.create_study(prepare_run(workspace, **overrides))


def test_a_value_that_lightgbm_rejects_ends_the_search_with_its_message(database_workspace):
    run = prepare_run(database_workspace, **{"model.params.num_leaves": 1, "tune.trials": 500})
    with pytest.raises(InputError, match=r"model: 10 of 10 trials failed.*num_leaves\) > \(1\)"):
        finish_run(run, "tune")
    assert [child.info.status for child in list_child_runs(run)] == ["FAILED"] * 10


@pytest.mark.parametrize(
    ("test_week", "repeatable", "starts_from_previous"),
    [(9, False, True), (9, True, False), (7, False, False)],
)
def test_a_search_starts_from_the_previous_best_unless_repeatable_or_that_saw_its_test_set(
    workspace, test_week, repeatable, starts_from_previous
):
    first = finish_run(prepare_run(workspace, tune={"trials": 1, "sampler": "random"}), "tune")
    tune_block = {"trials": 1, "repeatable": repeatable}
    second = prepare_run(workspace, make_working_table(test_week=test_week), name=first.name, tune=tune_block)
    assert (
        find_previous_best_params(replace(second, pin=second.pin.model_copy(update={"replay_of": first.id})))
        is None
    )
    (trial,) = finish_run(second, "tune").get_output(TuneOutput).trials
    assert (trial.params == first.get_output(TuneOutput).best.params) == starts_from_previous


def test_on_large_data_the_best_trial_runs_on_the_subsample_and_then_on_all_rows(workspace):
    run = finish_run(prepare_run(workspace, tune={"trials": 5, "workers": 1, "subsample": 400}), "train")
    assert [child.data.tags["rows"] for child in list_children_by_trial(run)] == ["subsample"] * 4 + ["all"]
    assert (
        workspace.tracker.get_client().get_run(run.id).data.metrics["cv/log_loss"]
        == run.get_output(TuneOutput).trials[4].value
    )


def test_workers_run_one_at_a_time_if_memory_holds_only_one(workspace, monkeypatch):
    run = prepare_run(workspace, tune={"trials": 6, "workers": 3})
    assert worker_limit.count_concurrent_workers(run) == 3
    monkeypatch.setattr(worker_limit, "BYTES_PER_VALUE", 2**40)
    runner.create_study(run)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(partial(tune.run_search_worker, run), range(3)))
    trials = tune.select_best_trial(run).trials
    assert (len(trials), len({trial.worker for trial in trials})) == (6, 1)

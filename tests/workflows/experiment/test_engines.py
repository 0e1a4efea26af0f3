"""The choice of training engine, and the agreement of the Spark engine with the local one."""

import itertools
from dataclasses import replace

import mlflow.pyfunc
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from stratagem.errors import EngineError, ExecutorError, InputError
from stratagem.tuning.validation import CrossValidation
from stratagem.workflows.compare import compare_runs
from stratagem.workflows.experiment import engines, runner, tune
from stratagem.workflows.experiment.launcher import start_launcher
from stratagem.workflows.experiment.model_outputs import (
    EvaluateOutput,
    RegisterOutput,
    TrainOutput,
    TuneOutput,
)
from stratagem.workflows.experiment.spark_engine import SparkTrainingEngine
from stratagem.workflows.experiment.tables import TestSetPredictor
from stratagem.workspace import Workspace
from tests.workflows.experiment.prepared import finish_run, make_working_table, prepare_run

ESTIMATOR = "sklearn.naive_bayes.GaussianNB"


@pytest.fixture
def workspace(workspace, monkeypatch):
    """The module's project, with `engine: auto`."""
    monkeypatch.setenv("STRATAGEM_ENGINE", "auto")
    return Workspace(workspace.directory)


@pytest.mark.parametrize(
    ("overrides", "engine"),
    [
        ({"tune.workers": 3}, "local"),
        ({"tune.workers": 4}, "spark"),
        ({"tune.workers": 4, "tune.repeatable": True}, "local"),
        ({"model": "linear"}, "spark"),
        ({"model": {"kind": "linear", "engine": "local"}}, "local"),
        ({"model.engine": "spark"}, "spark"),
        ({"tune.workers": 4, "model": ["lightgbm", ESTIMATOR]}, "local"),
        ({"tune.workers": 4, "model.params.linear_tree": True}, "local"),
    ],
)
def test_auto_engine_depends_on_the_value_count_in_all_workers(workspace, monkeypatch, overrides, engine):
    # Three workers with 1,600 rows of four features and seven other columns.
    monkeypatch.setattr(engines, "MAX_LOCAL_VALUES", 3 * 1600 * 11)
    assert engines.choose_engine(prepare_run(workspace, **overrides)) == engine


def test_auto_stays_local_in_a_run_that_started_on_the_local_engine(workspace, monkeypatch):
    monkeypatch.setattr(engines, "MAX_LOCAL_VALUES", 1)
    run = prepare_run(workspace)
    assert engines.choose_engine(run) == "spark"
    assert engines.choose_engine(replace(run, pin=run.pin.model_copy(update={"engine": "local"}))) == "local"


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (
            {"kind": ESTIMATOR, "engine": "spark"},
            f"model.engine: `{ESTIMATOR}` needs all its rows in one process",
        ),
        ([{"engine": "spark"}, ESTIMATOR], "`lightgbm` asks for spark and `GaussianNB` is local"),
    ],
)
def test_spark_engine_rejects_a_local_only_model(workspace, block, message):
    with pytest.raises(InputError, match=message):
        runner.create_study(prepare_run(workspace, model=block))


def flatten_evaluation(evaluation):
    return pd.json_normalize(
        [data_slice.model_dump() for data_slice in [evaluation.overall, *evaluation.slices]]
    )


def test_spark_engine_matches_the_local_engine_and_evaluates_its_champion(spark, workspace):
    table = make_working_table(test_week=None).rename(columns={"spend": "a.b `c`"})
    control = table.query("split == 'train'")[::2].assign(split="control")
    table, features = pd.concat([table, control]), ["a.b `c`", "visits", "member", "country"]

    def run_on_engine(engine, name=None):
        model = {"kind": "linear", "params": {"l2": 0.001}, "engine": engine}
        return finish_run(prepare_run(workspace, table, name=name, features=features, model=model))

    local_run = run_on_engine("local")
    spark_run = run_on_engine("spark", local_run.name)
    assert [
        workspace.tracker.get_client().get_run(run.id).data.tags["engine"] for run in (local_run, spark_run)
    ] == [
        "local",
        "spark",
    ]
    local_output, spark_output = (run.get_output(EvaluateOutput) for run in (local_run, spark_run))
    pd.testing.assert_frame_equal(
        flatten_evaluation(spark_output.evaluation), flatten_evaluation(local_output.evaluation), atol=1e-3
    )
    assert (
        spark_run.get_output(TrainOutput).provenance.learned_until
        == local_run.get_output(TrainOutput).provenance.learned_until
    )
    assert spark_output.importances == pytest.approx(local_output.importances, abs=0.05)
    predictions = [
        mlflow.pyfunc.load_model(run.get_output(RegisterOutput).model_uri).predict(table)
        for run in (local_run, spark_run)
    ]
    assert_allclose(*predictions, atol=1e-3)

    champion_metrics = spark_output.champion.evaluation.overall.rivals["champion"].metrics
    compared_metrics = compare_runs(workspace, local_run.id, spark_run.id)["evaluation"]["overall"]["rivals"][
        "first"
    ]["metrics"]
    for name, estimate in local_output.evaluation.overall.metrics.items():
        assert (
            champion_metrics[name].model_dump()
            == pytest.approx(estimate.model_dump(), abs=1e-12)
            == compared_metrics[name]
        )
    assert not list((workspace.settings.home / "store" / "scratch").iterdir())


def test_three_workers_share_one_spark_session_in_a_lightgbm_search(spark, workspace):
    tune_spec = {"trials": 6, "workers": 3, "subsample": 400, "metric": "auc"}
    run = prepare_run(workspace, tune=tune_spec, **{"model.engine": "spark"})
    runner.create_study(run)
    with start_launcher(run) as workers:
        tune.run_local_workers(run, workers)
    runner.run_step(run, "tune")
    tune_output = run.get_output(TuneOutput)
    assert [trial.on_subsample for trial in tune_output.trials if trial.finished] == [True] * 5 + [False]
    assert len({trial.worker for trial in tune_output.trials}) > 1
    assert (tune_output.engine, tune_output.best.on_subsample) == ("spark", False)
    assert tune_output.best.value > 0.85


def test_the_slots_are_counted_once_for_the_search_and_for_training(spark, workspace, monkeypatch):
    counts = itertools.count(7)
    monkeypatch.setattr(SparkTrainingEngine, "_count_slots", lambda _: next(counts))
    run = finish_run(
        prepare_run(
            workspace,
            tune={"trials": 1, "workers": 1, "folds": 2},
            model={"kind": "linear", "engine": "spark"},
        ),
        "tune",
    )
    workspace.store.delete_directory(f"scratch/{run.id}")
    with engines.open_training_engine("spark", run, "train") as engine:
        assert engine.slot_count == run.get_output(TuneOutput).slots == 7
    workspace.store.delete_directory(f"scratch/{run.id}")


def make_failing_function(error):
    def raise_error(*_):
        raise error

    return raise_error


def test_trial_interrupted_by_an_engine_error_is_retried(workspace, monkeypatch):
    run = prepare_run(workspace)
    runner.create_study(run)
    with monkeypatch.context() as patch:
        patch.setattr(CrossValidation, "__call__", make_failing_function(EngineError("The disk is full.")))
        with pytest.raises(EngineError):
            runner.run_worker(run, 0)
    interrupted, retried, _ = finish_run(run, "tune").get_output(TuneOutput).trials
    assert (interrupted.interrupted, retried.state, retried.params) == (True, "complete", interrupted.params)


def test_executor_error_in_the_champion_comparison_fails_the_run(workspace, monkeypatch):
    champion = finish_run(prepare_run(workspace))
    monkeypatch.setattr(
        TestSetPredictor,
        "predict_with_reference",
        make_failing_function(ExecutorError("They lack `lightgbm`.")),
    )
    with pytest.raises(InputError, match="They lack"):
        finish_run(prepare_run(workspace, like=champion))

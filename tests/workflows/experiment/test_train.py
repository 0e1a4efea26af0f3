"""The `train` step, and the logged model as users load it through MLflow."""

import subprocess
import sys
from pathlib import Path

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import infer_signature
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor

from stratagem.workflows.experiment import recording, runner
from stratagem.workflows.experiment.data_outputs import LABEL_KNOWN
from stratagem.workflows.experiment.model_outputs import RegisterOutput, TrainOutput
from tests.workflows.experiment.prepared import FEATURES, finish_run, make_working_table, prepare_run

STANDALONE_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["stratagem", "pyspark", "airflow", "optuna"]))
import mlflow, pandas
from sklearn.metrics import log_loss

tracking_uri, model_uri, path = sys.argv[1:]
mlflow.set_tracking_uri(tracking_uri)
test = pandas.read_parquet(path).query("split == 'test'")
predicted = mlflow.pyfunc.load_model(model_uri).predict(test)
print(log_loss(test.label, predicted, sample_weight=test.sample_weight))
"""


def get_requirement_names(run):
    requirements = (
        Path(mlflow.pyfunc.get_model_dependencies(recording.get_logged_model(run).artifact_location))
        .read_text()
        .split()
    )
    return {line.partition("=")[0] for line in requirements}


@pytest.fixture(scope="module")
def run(workspace):
    return finish_run(prepare_run(workspace))


@pytest.fixture(scope="module")
def model(run):
    return mlflow.pyfunc.load_model(run.get_output(RegisterOutput).model_uri)


def test_the_champion_loads_without_stratagem_or_spark_and_reproduces_the_logged_metric(run, tmp_path):
    settings, uri = run.workspace.settings, f"models:/shop_{run.name}@champion"
    table = run.workspace.store.get_uri(run.get_output(TrainOutput).provenance.table.path)
    command = [sys.executable, "-c", STANDALONE_SCRIPT, settings.tracking_uri, uri, table]
    output = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    logged_metric = run.workspace.tracker.get_client().get_run(run.id).data.metrics["log_loss"]
    assert float(output) == pytest.approx(logged_metric, abs=1e-12)


def test_the_model_has_a_signature_and_an_example_and_does_not_require_stratagem(run, model):
    assert model.metadata.get_input_schema().input_names() == FEATURES
    assert 0 < model.predict(model.input_example)[0] < 1
    assert get_requirement_names(run) == {"mlflow", "numpy", "pandas", "lightgbm"}


def test_a_frame_may_have_any_types_that_pandas_gives_it(model):
    frame = make_working_table()[50:100].round({"spend": 0}).dropna(subset="spend")
    expected = model.predict(frame)
    for dtype in ("int64", "Int64", "float32", "object"):
        types = {"spend": dtype, "member": "boolean", "country": "category"}
        assert_allclose(model.predict(frame[FEATURES[::-1]].astype(types)), expected)
    assert_allclose(model.predict(frame.convert_dtypes(dtype_backend="pyarrow")), expected)
    assert_allclose(model.predict(frame.assign(country=np.nan)), model.predict(frame.assign(country=None)))
    assert_allclose([model.predict(row)[0] for row in frame.to_dict("records")], expected)


def test_a_row_of_nulls_and_an_unseen_category_get_probabilities(model):
    frame = pd.DataFrame([dict.fromkeys(FEATURES), dict.fromkeys(FEATURES) | {"country": "Atlantis"}])
    assert_allclose(model.predict(frame), 0.5, atol=0.499)


def test_a_missing_column_is_named(model):
    with pytest.raises(MlflowException, match="lacks `visits`"):
        model.predict(make_working_table().drop(columns="visits"))


def test_other_models_in_the_process_keep_mlflows_signature_check(model, tmp_path):
    frame = pd.DataFrame({"spend": [1.5]})
    other_model, save_options = (
        DummyRegressor().fit(frame, [1]),
        {"serialization_format": "cloudpickle", "pip_requirements": []},
    )
    mlflow.sklearn.save_model(
        other_model, tmp_path / "other", signature=infer_signature(frame), **save_options
    )
    with pytest.raises(MlflowException, match="Failed to enforce schema"):
        mlflow.pyfunc.load_model(str(tmp_path / "other")).predict(frame.assign(spend=5))


@pytest.mark.parametrize(
    ("model_spec", "libraries"),
    [
        (["svm", {"kind": "mlp", "params": {"iterations": 20}}], set()),
        ("sklearn.naive_bayes.GaussianNB", {"scikit-learn", "cloudpickle"}),
    ],
)
def test_other_model_families_are_logged_with_the_libraries_that_they_need(workspace, model_spec, libraries):
    run = finish_run(prepare_run(workspace, model=model_spec, **{"tune.trials": 4}))
    assert run.get_output(RegisterOutput).passed
    assert get_requirement_names(run) == {"mlflow", "numpy", "pandas", *libraries}


@pytest.mark.parametrize(("task", "metric"), [("multiclass", "accuracy"), ("regression", "mae")])
def test_other_tasks_reproduce_their_logged_metric(workspace, task, metric):
    table = make_working_table(task, test_week=None)
    run, test = finish_run(prepare_run(workspace, table, task=task)), table.query("split == 'test'")
    predicted = mlflow.pyfunc.load_model(run.get_output(RegisterOutput).model_uri).predict(test)
    row_scores = (
        predicted.idxmax(axis=1) == test.label if task == "multiclass" else abs(predicted - test.label)
    )
    logged_metric = workspace.tracker.get_client().get_run(run.id).data.metrics[metric]
    assert np.average(row_scores, weights=test.sample_weight) == pytest.approx(logged_metric)
    assert run.get_output(RegisterOutput).passed


def test_a_retry_logs_no_second_model_and_a_reused_model_is_logged_for_its_own_run(run):
    runner.run_step(run, "train")
    reusing_run = finish_run(prepare_run(run.workspace, like=run), "train")
    assert reusing_run.get_output(TrainOutput) == run.get_output(TrainOutput)
    logged_models = run.workspace.tracker.get_client().search_logged_models(
        [recording.get_experiment_id(run)]
    )
    assert sorted(logged_model.source_run_id for logged_model in logged_models) == sorted(
        [run.id, reusing_run.id]
    )


def test_a_plain_table_with_unusual_names_and_empty_columns_trains(workspace):
    table = make_working_table(test_week=None).rename(columns={"spend": "a.b [€]", "visits": 'say "{x}"'})
    table[["time", LABEL_KNOWN]] = table[["time", LABEL_KNOWN]].mask(table.user.notna(), axis=0)
    empty_column_types = {"no_number": "float64", "no_flag": "boolean", "no_text": "string"}
    table = table.assign(**dict.fromkeys(empty_column_types)).astype(empty_column_types)
    run = finish_run(prepare_run(workspace, table, features=["a.b [€]", 'say "{x}"', *empty_column_types]))
    assert run.get_output(RegisterOutput).passed
    assert run.get_output(TrainOutput).provenance.learned_until is None


def test_the_baseline_is_the_best_constant_by_the_gates_metric(workspace):
    table = make_working_table("regression").assign(label=lambda rows: np.exp(rows.label), sample_weight=1.0)
    run = finish_run(
        prepare_run(workspace, table, task="regression", **{"gate.metric": "mae", "tune.trials": 1}), "train"
    )
    assert run.get_output(TrainOutput).baseline == [
        table.query("split == 'train'").label.quantile(interpolation="lower")
    ]

"""Work that the local engine cannot do is repeated on Spark under `engine: auto`, and rejected under `local`."""

from dataclasses import replace
from functools import partial

import pytest

from stratagem.errors import InputError
from stratagem.workflows.experiment import features, labels, stratify
from stratagem.workflows.experiment.runner import run_experiment
from stratagem.workspace import Workspace
from tests.stores.write import EXPERIMENT, PROJECT, generate_orders

SPARK_ONLY_FEATURE = {"features.sound": {"source": "orders", "agg": "last", "of": "soundex(country)"}}


@pytest.fixture
def shop(project_directory):
    project_directory.write("stratagem.yaml", PROJECT)
    project_directory.write("experiments/again.yaml", EXPERIMENT)
    project_directory.write("orders/all.csv", generate_orders().to_csv(index=False))
    return project_directory


def test_only_the_step_that_needs_spark_is_repeated(shop, spark, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "auto")
    attempts = []

    def record_attempt(step, run):
        attempts.append((step.output_type.step, run.workspace.engine.name))
        return step.compute(run)

    for module in (labels, stratify, features):
        monkeypatch.setattr(
            module, "STEP", replace(module.STEP, compute=partial(record_attempt, module.STEP))
        )
    # `labels` checks the whole experiment. Since it is reused, `features` is the first step to see the new SQL.
    shop.open().run("again", until="labels")
    workspace = Workspace(shop.path)
    result = run_experiment(workspace, "again", SPARK_ONLY_FEATURE, until="features")
    assert attempts == [
        ("labels", "local"),
        ("stratify", "local"),
        ("features", "local"),
        ("features", "spark"),
    ]
    assert result["engine"] == "spark"
    assert "soundex" in result["engine_reason"].lower()
    assert "sound" in result["features"]
    record = workspace.catalog.runs.find_run(result["run_id"])
    assert (record.state, workspace.catalog.runs.get_pin(record.id).engine) == ("finished", "local")
    # The session that the fallback used does not make later commands use Spark.
    assert shop.open().run("again", until="labels")["engine"] == "local"


def test_sql_that_needs_spark_is_a_located_error_under_engine_local(shop):
    with pytest.raises(
        InputError, match=r"(?i)features\.sound\.of: the local engine does not support .*soundex"
    ):
        shop.open().run("again", until="features", set=SPARK_ONLY_FEATURE)

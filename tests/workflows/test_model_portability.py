"""A model gets an alias, and scores, only if a new process can compute its features as in training."""

import numpy as np
import pandas as pd
import pytest

from stratagem.errors import InputError
from stratagem.workflows.compare import compare_runs
from stratagem.workflows.experiment import register
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.live_metrics import get_score_status
from stratagem.workflows.promote import promote_version
from stratagem.workflows.score import score_population
from stratagem.workspace import Workspace

PROJECT = """
name: shop
sources:
  orders: {path: orders.csv, user: customer, time: at}
"""
EXPERIMENT = """
examples: {from: 2024-02-05, to: 2024-03-04, every: 7d}
label: {source: orders, agg: any, horizon: 7d}
split: {test: 2024-03-04}
features:
  orders: {source: orders, agg: count, window: 28d}
model: linear
tune: {trials: 1, workers: 1, folds: 2}
"""


@pytest.fixture
def project(project_directory):
    rng = np.random.default_rng(0)
    customer = np.repeat(np.arange(200), rng.poisson(np.resize([2, 30], 200)))
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90 * 24, size=len(customer)), "h")
    orders = pd.DataFrame({"customer": customer, "account": customer + 1000, "at": times, "amount": 1})
    project_directory.write("orders.csv", orders.to_csv(index=False))
    project_directory.write("stratagem.yaml", PROJECT)
    project_directory.write("experiments/again.yaml", EXPERIMENT)
    return project_directory.open()


def test_a_champion_of_other_ids_is_refused_until_a_new_run_replaces_it(project, project_directory):
    old_run = project.run("again")
    score_population(Workspace(project_directory.path), "again", pd.Timestamp("2024-03-11").date())
    project_directory.write("stratagem.yaml", PROJECT.replace("customer", "account"))
    project.snapshot(rebuild=True)
    workspace = Workspace(project_directory.path)
    with pytest.raises(InputError, match=r"`sources\.orders\.user` has changed.*`stratagem run again`"):
        score_population(workspace, "again")
    assert "`sources.orders.user` changed" in get_score_status(workspace)[0]["waiting"]

    new_run = project.run("again")
    assert new_run["registered"]["alias"] == "champion"
    assert "`sources.orders.user`" in new_run["evaluation"]["champion"]["not_comparable"]
    assert (
        "`sources.orders.user`"
        in compare_runs(workspace, old_run["run_id"], new_run["run_id"])["not_comparable"]
    )
    assert score_population(workspace, "again").versions == {"champion": "2"}
    with pytest.raises(InputError, match="Version 1 cannot score"):
        promote_version(workspace, "again", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "where"),
    [
        (None, "is_large(amount)"),
        ("CREATE TEMPORARY FUNCTION is_big(x DOUBLE) RETURNS BOOLEAN RETURN x > 0", "is_big(amount)"),
        (
            "CREATE GLOBAL TEMPORARY VIEW sizes AS SELECT 0 AS n",
            "amount > (SELECT max(n) FROM global_temp.sizes)",
        ),
        ("DECLARE VARIABLE least_amount INT DEFAULT 0", "amount > least_amount"),
    ],
    ids=["UDF", "temporary function", "temporary view", "variable"],
)
def test_a_feature_that_needs_the_session_gets_no_alias(
    spark, project, project_directory, monkeypatch, statement, where
):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    spark.sql(statement) if statement else spark.udf.register(
        "is_large", lambda amount: amount > 0, "boolean"
    )
    result = project.run("again", set={"features.orders.where": where})
    assert result["registered"]["alias"] is None
    assert result["registered"]["checks"][-1]["reason"].startswith(
        "A new process cannot score the model. features"
    )
    if statement is None:
        # Earlier releases registered such a model.
        workspace = Workspace(project_directory.path)
        monkeypatch.setattr(register, "find_portability_problem", lambda run: None)
        register.register_model(Run.open(workspace, result["run_id"]))
        with pytest.raises(InputError, match=r"cannot score version 1.*is_large"):
            promote_version(workspace, "again", 1)


@pytest.mark.slow
def test_an_uncommon_builtin_passes_and_a_retrained_model_with_other_features_is_compared(
    spark, project, project_directory, monkeypatch
):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    old_run = project.run("again", set={"features.orders.where": "cbrt(amount) > 0"})
    assert old_run["registered"]["alias"] == "champion"
    overrides = {"examples.to": "2024-03-18", "split.test": "2024-03-18", "features.orders.window": "21d"}
    new_run = project.run("again", set=overrides | {"model.engine": "spark"})
    overall = compare_runs(Workspace(project_directory.path), new_run["run_id"], old_run["run_id"])[
        "evaluation"
    ]["overall"]
    champion = new_run["evaluation"]["champion"]["evaluation"]["overall"]["rivals"]["champion"]
    assert overall["metrics"]["log_loss"]["value"] == pytest.approx(champion["metrics"]["log_loss"]["value"])

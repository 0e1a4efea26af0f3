"""`promote` and `compare`, and what a run shows on a narrow terminal."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from stratagem.cli.app import app
from stratagem.cli.output import console
from stratagem.cli.views import print_run
from stratagem.workflows.experiment.model_outputs import EvaluateOutput
from stratagem.workflows.experiment.summary import summarize_run
from tests.workflows.experiment.prepared import finish_run, make_working_table, prepare_run


@pytest.fixture
def invoke(workspace, monkeypatch):
    monkeypatch.setattr(console, "width", 80)
    return lambda *arguments: CliRunner().invoke(
        app, ["--project", str(workspace.directory), *arguments], catch_exceptions=False
    )


@pytest.fixture(scope="module")
def first_run(workspace):
    return finish_run(prepare_run(workspace))


def test_promoting_moves_the_aliases_and_can_be_undone(invoke, first_run):
    def get_aliases():
        return {
            alias: version.number
            for alias, version in first_run.workspace.tracker.registry.get_aliases(first_run.name).items()
        }

    assert "has no challenger" in invoke("promote", first_run.name).stderr
    finish_run(prepare_run(first_run.workspace, like=first_run))
    assert "Version 2 is the champion" in invoke("promote", first_run.name).stdout
    assert get_aliases() == {"champion": "2"}
    assert "has no version 7. It has 1, 2." in invoke("promote", first_run.name, "--version", "7").stderr
    assert json.loads(invoke("promote", first_run.name, "--version", "1", "--json").stdout)["previous"] == "2"
    assert get_aliases() == {"champion": "1"}
    assert "There is no experiment `nothing`" in invoke("promote", "nothing").stderr


def test_runs_are_compared_on_the_test_examples_that_they_share(invoke, first_run):
    table = make_working_table(test_week=6).sample(frac=1, random_state=0)
    second_run = finish_run(
        prepare_run(first_run.workspace, table, features=["visits"], model="linear"), "train"
    )
    comparison = json.loads(invoke("compare", second_run.id[:8], first_run.id[:8], "--json").stdout)
    assert {"key": "model.kind", "first": "linear", "second": "lightgbm"} in comparison["differences"]
    overall = comparison["evaluation"]["overall"]
    assert (overall["rows"], overall["metrics"]["auc"]["value"]) == (
        400,
        first_run.get_output(EvaluateOutput).metrics["auc"],
    )
    assert overall["rivals"]["first"]["gains"]["auc"]["low"] > 0.1
    reversed_overall = json.loads(invoke("compare", first_run.id, second_run.id, "--json").stdout)[
        "evaluation"
    ]["overall"]
    assert reversed_overall["rivals"]["first"]["metrics"] == overall["metrics"]
    assert "On the 400 test examples" in invoke("compare", first_run.id, second_run.id).stdout


def test_a_run_with_no_model_still_shows_its_differences(invoke, first_run):
    output = invoke("compare", first_run.id, prepare_run(first_run.workspace, **{"tune.seed": 7}).id).stdout
    assert "tune.seed" in output
    assert "Not comparable" in output


def test_slices_show_their_gain_over_the_random_sample_and_a_leaking_feature_is_named(
    invoke, workspace, capsys
):
    table = make_working_table().assign(refund=lambda rows: np.where(rows.label, 5.0, np.nan))
    control = table.query("split == 'train'")[:100].assign(split="control")
    run = finish_run(
        prepare_run(workspace, pd.concat([table, control]), features=["spend", "refund"], model="svm")
    )
    print_run(summarize_run(run))
    output = capsys.readouterr().out
    assert "gain over random sample" in output
    assert "`refund` alone explains" in output
    assert run.id[:8] in (status := invoke("status").stdout)
    assert any(run.id[:8] in line and ":" in line for line in status.splitlines())

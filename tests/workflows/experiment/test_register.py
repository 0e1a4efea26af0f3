"""Evaluation against the reference models, the gate and the aliases."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from stratagem.errors import InputError
from stratagem.workflows.experiment import register, runner
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, RegisterOutput
from stratagem.workflows.experiment.report import read_report
from tests.workflows.experiment.prepared import finish_run, make_working_table, prepare_run


def get_aliases(run):
    versions = (
        run.workspace.tracker.get_client().get_registered_model(run.get_output(RegisterOutput).name).aliases
    )
    return {alias: int(version) for alias, version in versions.items()}


def get_gate_reasons(run):
    return run.workspace.tracker.get_client().get_run(run.id).data.tags["gate_reasons"]


@pytest.fixture
def champion(workspace):
    return finish_run(prepare_run(workspace))


def test_the_first_model_is_champion_the_next_challenger_and_retries_change_nothing(workspace, champion):
    second = finish_run(prepare_run(workspace, like=champion))
    third = finish_run(prepare_run(workspace, like=champion))
    comparison = second.get_output(EvaluateOutput).champion
    assert (comparison.version, comparison.evaluation.overall.rows) == ("1", 400)
    assert comparison.evaluation.overall.rivals["champion"].gains["log_loss"].value == 0
    assert "Not clearly worse than the champion in any slice; 4 of 4" in get_gate_reasons(second)
    for run in (third, second, champion):
        assert register.register_model(run) == run.get_output(RegisterOutput)
    assert get_aliases(champion) == {"champion": 1, "challenger": 3}
    assert workspace.tracker.get_client().get_run(third.id).info.status == "FINISHED"


def test_a_model_of_noise_fails_the_gate_and_still_loads(workspace):
    table = make_working_table()
    run = finish_run(
        prepare_run(workspace, table.assign(label=np.random.default_rng(0).permutation(table.label)))
    )
    register_output = run.get_output(RegisterOutput)
    assert (register_output.passed, register_output.version, register_output.alias) == (False, None, None)
    assert get_gate_reasons(run).startswith("Not shown to be better than the baseline")
    assert mlflow.pyfunc.load_model(register_output.model_uri).predict(table).shape == (2000,)


def test_a_model_that_is_clearly_worse_for_one_slice_gets_no_alias(workspace, champion):
    table = make_working_table()
    corrupted_table = table.assign(label=table.label ^ (table.country.eq("NO") & table.split.eq("train")))
    run = finish_run(prepare_run(workspace, corrupted_table, name=champion.name))
    assert "Clearly worse than the champion in `country: NO`" in get_gate_reasons(run)
    assert get_aliases(run) == {"champion": 1}


def test_a_champion_set_after_the_evaluation_is_still_compared(workspace):
    run = finish_run(prepare_run(workspace), "evaluate")
    finish_run(prepare_run(workspace, like=run))
    runner.run_step(run, "register")
    assert run.get_output(RegisterOutput).alias == "challenger"
    assert "worse than the champion overall" in get_gate_reasons(run)
    assert "It scores the same as the champion (version 1)" in read_report(run)


def test_the_champion_is_compared_only_after_its_last_training_label(workspace, champion):
    run = finish_run(prepare_run(workspace, make_working_table(test_week=6), name=champion.name), "evaluate")
    evaluate_output = run.get_output(EvaluateOutput)
    assert (evaluate_output.evaluation.overall.rows, evaluate_output.champion.evaluation.overall.rows) == (
        800,
        400,
    )


@pytest.mark.parametrize(
    ("table", "overrides", "expected_reason"),
    [
        (make_working_table(test_week=6)[:1600], {}, "It may have trained on all the test examples."),
        (make_working_table(), {"label.value": "other"}, "It predicts another label."),
    ],
)
def test_a_champion_that_is_not_comparable_keeps_its_alias(
    workspace, champion, table, overrides, expected_reason
):
    run = finish_run(prepare_run(workspace, table, name=champion.name, **overrides))
    assert f"The champion is not comparable. {expected_reason}" in get_gate_reasons(run)
    assert get_aliases(run) == {"champion": 1, "challenger": 2}


def test_a_champion_split_by_user_is_compared_only_on_users_outside_its_training_set(workspace):
    table = make_working_table(test_week=None)
    champion = finish_run(prepare_run(workspace, table))
    wider_test_table = table.assign(split=np.where(table.user.astype(int) % 5 < 2, "test", "train"))
    evaluate_output = finish_run(
        prepare_run(workspace, wider_test_table, name=champion.name), "evaluate"
    ).get_output(EvaluateOutput)
    assert (evaluate_output.evaluation.overall.users, evaluate_output.champion.evaluation.overall.users) == (
        80,
        40,
    )


def test_the_control_is_the_same_model_on_the_control_rows(workspace):
    table = make_working_table()
    control = table.query("split == 'train'").assign(split="control", label=lambda rows: ~rows.label)
    run = finish_run(prepare_run(workspace, pd.concat([table, control])), "evaluate")
    metrics = workspace.tracker.get_client().get_run(run.id).data.metrics
    assert metrics["auc"] > 0.85
    assert metrics["control/auc"] == pytest.approx(1 - metrics["auc"], abs=0.02)
    assert metrics["baseline/auc"] == 0.5


def test_the_gate_can_be_tightened_or_disabled(workspace, champion):
    strict_run = finish_run(
        prepare_run(workspace, name=champion.name, gate={"metric": "auc", "min": {"auc": 0.99}})
    )
    assert [check.passed for check in strict_run.get_output(RegisterOutput).checks] == [
        True,
        False,
        True,
        True,
    ]
    assert "the gain in auc" in get_gate_reasons(strict_run)
    noise = make_working_table().assign(label=lambda rows: np.random.default_rng(0).permutation(rows.label))
    assert (
        get_aliases(finish_run(prepare_run(workspace, noise, name=champion.name, gate=False)))["challenger"]
        == 2
    )


def test_a_metric_that_does_not_fit_the_task_is_rejected_before_the_search(workspace):
    with pytest.raises(InputError, match=r"gate\.max: `mae` cannot judge a binary label"):
        runner.create_study(prepare_run(workspace, gate={"max": {"mae": 1}}))


def test_the_plots_are_in_the_run(workspace, champion):
    names = {
        artifact.path for artifact in workspace.tracker.get_client().list_artifacts(champion.id, "plots")
    }
    assert names == {f"plots/{name}.png" for name in ("calibration", "roc", "precision_recall", "importance")}

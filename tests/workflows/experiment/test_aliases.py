"""Which model gets, keeps and loses an alias, and how the commands show it."""

import json
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from stratagem.cli.app import app
from stratagem.models.bundle import ModelLoadError
from stratagem.tracking.logged_models import LoggedModels
from stratagem.tracking.registry import ModelRegistry
from stratagem.workflows import aliases
from stratagem.workflows.experiment import register
from stratagem.workflows.experiment.model_outputs import RegisterOutput
from stratagem.workflows.status import get_project_status
from tests.workflows.experiment.prepared import FEATURES, WEEK, finish_run, make_working_table, prepare_run

ESTIMATOR_SOURCE = """
from sklearn.linear_model import LogisticRegression

class Estimator(LogisticRegression):
    def predict_proba(self, inputs):
        import notebook_helper
        return super().predict_proba(inputs)
"""


@pytest.fixture
def invoke(workspace):
    return lambda *arguments: CliRunner().invoke(
        app, ["--project", str(workspace.directory), *arguments], catch_exceptions=False
    )


def train_model(workspace, table=None, **options):
    return finish_run(prepare_run(workspace, table, **{"model": "linear", "tune.trials": 1} | options))


def get_aliases(run):
    return {
        alias: version.number
        for alias, version in run.workspace.tracker.registry.get_aliases(run.name).items()
    }


def override_pin(run, values, **fields):
    """Return `run` with other settings, for the `register` step to check the same model again."""
    fields["experiment"] = run.pin.experiment.with_overrides(values)
    return replace(run, pin=run.pin.model_copy(update=fields))


def test_a_leaking_model_fails_unless_allowed_and_its_repair_passes_after_a_demotion(workspace, invoke):
    table = make_working_table().assign(copy=lambda rows: rows.label * 1.0)
    leaking_run = train_model(workspace, table, features=[*FEATURES, "copy"])
    assert "`copy` alone explains 100%" in leaking_run.get_output(RegisterOutput).checks[-1].reason
    assert get_aliases(leaking_run) == {}
    assert (
        register.register_model(override_pin(leaking_run, {"gate.allow_leakage": ["copy"]})).alias
        == "champion"
    )

    table["copy"] = np.where(table.split == "test", table["copy"], 0)
    repaired_run = train_model(
        workspace, table, features=[*FEATURES, "copy"], name=leaking_run.name, **{"gate.leakage": False}
    )
    assert f"stratagem demote {leaking_run.name}" in repaired_run.get_output(RegisterOutput).checks[1].reason
    assert json.loads(invoke("demote", leaking_run.name, "--json").stdout)["previous"] == "1"
    assert "no champion to demote" in invoke("demote", leaking_run.name).stderr
    assert register.register_model(repaired_run).alias == "champion"


@pytest.fixture(scope="module")
def retrained(workspace):
    """A champion, and a challenger on data that is five weeks newer and whose label is spelled differently."""
    old_run = train_model(workspace, **{"label.horizon": "14d"})
    table = make_working_table(seed=1)
    table[["time", "_label_known"]] += 5 * WEEK
    table["_example"] += len(table)
    label = {"label.horizon": "2w", "label.value": "(`Outcome`)"}
    return old_run, train_model(workspace, table, name=old_run.name, **label)


def test_a_respelled_label_is_compared_with_the_champion(retrained):
    assert (
        retrained[1]
        .get_output(RegisterOutput)
        .checks[1]
        .reason.startswith("Not clearly worse than the champion overall")
    )


def test_runs_with_no_shared_test_example_are_compared_in_either_order(retrained, invoke):
    old_run, new_run = retrained
    forward = json.loads(invoke("compare", old_run.name, "--json").stdout)
    backward = json.loads(invoke("compare", new_run.id, old_run.id, "--json").stdout)["evaluation"]["overall"]
    assert not [difference for difference in forward["differences"] if difference["key"].startswith("label")]
    overall = forward["evaluation"]["overall"]
    assert overall["rows"] == backward["rows"] == 400
    assert overall["metrics"] == backward["rivals"]["first"]["metrics"] != backward["metrics"]
    assert overall["rivals"]["first"]["metrics"] == backward["metrics"]


def test_status_shows_the_registrys_aliases(retrained, invoke):
    def get_status_aliases():
        aliases_by_run_id = {
            run["run_id"]: run.get("alias") for run in json.loads(invoke("status", "--json").stdout)["runs"]
        }
        return [aliases_by_run_id[run.id] for run in retrained]

    name = retrained[0].name
    assert get_status_aliases() == ["champion", "challenger"]
    invoke("promote", name)
    assert get_status_aliases() == [None, "champion"]
    invoke("demote", name)
    assert get_status_aliases() == [None, None]


def test_status_does_not_wait_for_an_unresponsive_registry(retrained, workspace, monkeypatch):
    monkeypatch.setattr(aliases, "_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(ModelRegistry, "get_aliases", lambda *_: time.sleep(1))
    status = get_project_status(workspace)
    assert "TimeoutError" in status["registry_error"]
    assert not any(run.get("alias") for run in status["runs"])


def test_a_respelled_replay_registers_nothing_unless_its_version_cannot_be_loaded(
    workspace, invoke, monkeypatch
):
    old_run = train_model(workspace, **{"label.horizon": "14d"})
    replay = override_pin(
        finish_run(prepare_run(workspace, like=old_run), "evaluate"),
        {"label.horizon": "2w"},
        replay_of=old_run.id,
    )
    assert replay.experiment != old_run.experiment
    assert (register.register_model(replay).rebuilt, get_aliases(old_run)) == ("1", {"champion": "1"})

    def load_model(*_):
        raise ModelLoadError("its pickle is of another Python.")

    monkeypatch.setattr(LoggedModels, "load_model", load_model)
    assert (
        f"stratagem run {old_run.name} --replay {old_run.id}"
        in invoke("promote", old_run.name, "--version", "1").stderr
    )
    assert (register.register_model(replay).rebuilt, get_aliases(old_run)) == (None, {"champion": "2"})


@pytest.mark.slow
def test_an_estimator_that_needs_the_callers_sys_path_gets_no_alias(workspace, tmp_path, monkeypatch):
    (tmp_path / "notebook_helper.py").touch()
    (tmp_path / "notebook_estimator.py").write_text(ESTIMATOR_SOURCE)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    run = train_model(workspace, model="notebook_estimator.Estimator", gate=False)
    assert "No module named 'notebook_helper'" in run.get_output(RegisterOutput).checks[-1].reason
    assert get_aliases(run) == {}
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert register.register_model(run).alias == "champion"

"""When `validate` repeats its checks instead of using the cached result."""

import sys

import pytest

from stratagem.workflows import checks
from tests.scaffold.inputs import make_orders

CUSTOM_MODEL_SOURCE = "from sklearn.dummy import DummyClassifier\n\nclass Model(DummyClassifier): pass\n"


@pytest.fixture
def run_validate(run_init, run_cli, monkeypatch):
    """Return a function that runs `validate`, and returns whether it checked the definitions against the sources."""
    run_init(make_orders())

    def run_validate():
        calls = []
        monkeypatch.setattr(checks, "check_against_sources", lambda *arguments: calls.append(arguments))
        assert run_cli("validate")["status"] == 0
        return bool(calls)

    return run_validate


def test_changed_spark_setting_invalidates_the_cache(run_validate, project_directory, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    assert [run_validate(), run_validate()] == [True, False]
    with (project_directory.path / "stratagem.yaml").open("a") as file:
        file.write("spark: {spark.sql.caseSensitive: true}\n")
    assert [run_validate(), run_validate()] == [True, False]


def test_uninstalled_model_invalidates_the_cache(run_validate, project_directory, monkeypatch):
    project_directory.write("lib/vanishing.py", CUSTOM_MODEL_SOURCE)
    monkeypatch.syspath_prepend(project_directory.path / "lib")
    file = project_directory.path / "experiments/retention.yaml"
    file.write_text(file.read_text().replace("model: lightgbm", "model: [linear, vanishing.Model]"))
    assert [run_validate(), run_validate()] == [True, False]
    (project_directory.path / "lib/vanishing.py").unlink()
    del sys.modules["vanishing"]
    assert run_validate()

"""The project files that `init` generates."""

import json
import re

import pytest

from stratagem.demo import files
from stratagem.spec.files import load_experiment, load_project
from stratagem.spec.schema import build_json_schemas
from tests.scaffold.inputs import (
    INPUT_CASES,
    SPECIAL_COLUMN_NAMES,
    SPECIAL_FILE_NAME,
    make_customers,
    make_orders,
)


def snapshot_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.path.rglob("*")}


def test_special_characters_are_escaped_and_commented_rules_are_valid(run_cli, project_directory):
    write_files, options = INPUT_CASES["odd names"]
    write_files(project_directory.path)
    result = run_cli("init", SPECIAL_FILE_NAME, *options)
    assert result["sources"][0]["time"] == SPECIAL_COLUMN_NAMES["ordered_at"]
    file = project_directory.path / "experiments/retention.yaml"
    file.write_text(re.sub(r"(?m)^# (stratify:| )", r"\1", file.read_text()))
    assert run_cli("validate")["mistakes"] == []
    project = load_project(project_directory.path).spec
    assert SPECIAL_COLUMN_NAMES["country"] in [attribute.of for attribute in project.attributes.values()]
    assert len(load_experiment(project_directory.path, project, "retention").spec.stratify.rules) == 2


@pytest.mark.parametrize(
    ("case_name", "label", "split"),
    [
        ("a week", {"agg": "any", "horizon": "1d"}, "time"),
        ("three days", {"agg": "any", "horizon": "1d"}, "users"),
        ("four years", {"agg": "any", "horizon": "60d"}, "time"),
        ("busy users", {"agg": "count", "horizon": "1d"}, "time"),
        ("a daily panel", {"agg": "sum", "of": "minutes", "horizon": "7d"}, "time"),
    ],
)
def test_label_matches_the_history_length_and_event_rate(run_cli, project_directory, case_name, label, split):
    INPUT_CASES[case_name][0](project_directory.path)
    result = run_cli("init", "orders.csv")
    assert (result["label"], result["split"]) == ({"source": "orders", **label}, split)


def test_given_label_with_a_time_requires_a_horizon(run_init):
    table = make_orders().reset_index().assign(fraud=lambda table: table["amount"] > 30)
    assert "Say it with --horizon" in run_init(table, "--label", "fraud")["error"]
    result = run_init(table, "--label", "fraud", "--horizon", "7d")
    assert result["label"] == {"source": "orders", "value": "fraud", "horizon": "7d"}
    assert result["context"] == ["amount", "country"]


def test_leaking_column_is_excluded_with_a_reason(run_init, project_directory):
    table = make_customers()
    has_churned = table["churned"] == "yes"
    leaking_columns = {
        "Churn Label": has_churned.map({True: "Gone", False: "Here"}),
        "reason": table["plan"].where(has_churned),
        "survey": table["age"].where(has_churned & (table.index % 4 > 0)),
        "refund": (table.index + 0.5) * has_churned,
    }
    valid_columns = {
        "likely": has_churned ^ (table.index % 10 == 0),
        "rare": table["age"].where(table.index % 9 == 0),
    }
    result = run_init(table.assign(**leaking_columns, **valid_columns), "--label", "churned")
    assert result["context"] == ["age", "plan", *valid_columns]
    assert all(
        re.search("leaks? `churned`", result["excluded"][f"orders.{name}"]) for name in leaking_columns
    )
    assert "# Left out: orders.reason" in (project_directory.path / "experiments/churned.yaml").read_text()


def test_leaking_column_is_excluded_from_automatic_features(run_init, project_directory):
    table = make_orders().assign(fraud=lambda table: table["amount"] > 30)
    run_init(table.assign(case=table["country"].where(table["fraud"])), "--label", "fraud", "--horizon", "7d")
    experiment = load_experiment(
        project_directory.path, load_project(project_directory.path).spec, "fraud"
    ).spec
    assert experiment.features.auto.is_excluded("orders", "case")
    assert "case" not in experiment.context


@pytest.mark.slow
@pytest.mark.parametrize("case_name", INPUT_CASES)
def test_generated_experiment_runs_without_edits(run_cli, project_directory, case_name):
    write_files, options = INPUT_CASES[case_name]
    write_files(project_directory.path)
    result = run_cli("init", ".", *options)
    assert result["status"] == 0, result["error"]
    run = run_cli("run", result["experiment"])
    assert run["status"] == 0, run["error"]
    assert run["model_uri"]


@pytest.mark.parametrize(
    "name", ["stratagem.yaml", "stratagem_dags.py", "experiments/retention.yaml", "experiments"]
)
def test_nothing_is_written_if_a_path_exists(run_cli, project_directory, name):
    make_orders().to_csv("orders.csv", index=False)
    project_directory.write(name, "mine")
    before = snapshot_directory(project_directory)
    assert run_cli("init", "orders.csv")["status"] == 2
    assert snapshot_directory(project_directory) == before


@pytest.mark.parametrize("has_ignore_file", [False, True])
def test_airflow_ignores_home_and_an_existing_ignore_file_is_kept(
    run_init, project_directory, has_ignore_file
):
    from airflow._shared.module_loading.file_discovery import find_path_from_directory

    if has_ignore_file:
        project_directory.write(".airflowignore", "mine")
    run_init(make_orders())
    project_directory.write(".stratagem/models/code.py", "")
    discovered_paths = find_path_from_directory(project_directory.path, ".airflowignore", "glob")
    assert [path for path in discovered_paths if path.endswith(".py")] == [
        str(project_directory.path / "stratagem_dags.py")
    ]
    assert ((project_directory.path / ".airflowignore").read_text() == "mine") == has_ignore_file


def test_schema_comments_point_to_current_schemas(run_init, run_cli, project_directory):
    run_init(make_orders())
    (project_directory.path / ".schemas/experiment.json").write_text("{}")
    run_cli("schema")
    for name, schema_name in (("stratagem.yaml", "stratagem"), ("experiments/retention.yaml", "experiment")):
        file = project_directory.path / name
        schema = file.read_text().splitlines()[0].removeprefix("# yaml-language-server: $schema=")
        assert json.loads((file.parent / schema).read_text()) == build_json_schemas()[f"{schema_name}.json"]


def test_init_without_files_writes_the_demo_or_rolls_back(run_cli, project_directory, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(files, "simulate_events", raise_interrupt)
        assert run_cli("--project", "new/demo", "init")["status"] == 130
    assert not snapshot_directory(project_directory)
    monkeypatch.setattr(files, "HISTORY_DURATION", files.timedelta(2))
    assert run_cli("init")["experiment"] == "churn"
    assert load_project(project_directory.path).spec == load_project(files.TEMPLATE_DIRECTORY).spec
    assert len(list(project_directory.path.glob("data/*/*.parquet"))) == 3
    assert files.ensure_demo_directory(None) == project_directory.path
    assert (project_directory.path / "stratagem_dags.py").read_text() == (
        files.TEMPLATE_DIRECTORY / "stratagem_dags.py"
    ).read_text()

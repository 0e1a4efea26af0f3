"""Tests of which services are planned, and of the generated DAG directory."""

import pytest

from stratagem.demo.files import ensure_demo_directory
from stratagem.services.dag_directory import write_dag_directory
from stratagem.services.plan import plan_services
from stratagem.workspace import Workspace


@pytest.fixture
def project_directory(tmp_path):
    return ensure_demo_directory(tmp_path / "project")


def test_external_spark_and_mlflow_servers_are_not_started(project_directory, tmp_path, monkeypatch):
    monkeypatch.delenv("STRATAGEM_ENGINE")
    project = project_directory / "stratagem.yaml"
    settings = "mlflow: https://me:secret@mlflow.example\nspark: {spark.remote: 'sc://spark.example'}\n"
    project.write_text(project.read_text().partition("\nspark:")[0] + "\n" + settings)
    services, endpoints = plan_services(Workspace(project_directory), tmp_path)
    assert all(service.name.startswith("airflow") for service in services)
    assert all("SPARK_REMOTE" not in service.environment for service in services)
    assert endpoints.mlflow == "https://mlflow.example"


@pytest.mark.parametrize(
    ("engine", "model_engine", "expected_engine"),
    [
        ("auto", "auto", "local"),
        ("auto", "spark", "spark"),
        ("spark", "auto", "spark"),
        ("local", "spark", "local"),
    ],
)
def test_spark_server_is_started_only_if_the_project_needs_it(
    project_directory, tmp_path, monkeypatch, engine, model_engine, expected_engine
):
    monkeypatch.setenv("STRATAGEM_ENGINE", engine)
    (project_directory / "experiments/invalid.yaml").write_text("lable: {}")
    (project_directory / "experiments/other.yaml").write_text(
        f"label: {{source: plays, agg: any, horizon: 7d}}\nmodel: {{engine: {model_engine}}}"
    )
    services = {service.name: service for service in plan_services(Workspace(project_directory), tmp_path)[0]}
    scheduler = services["airflow-scheduler"]
    assert scheduler.command[-1] == expected_engine
    assert ("spark" in services) == ("SPARK_REMOTE" in scheduler.environment) == (expected_engine == "spark")


def test_default_dag_file_is_generated_for_a_project_without_one(project_directory, tmp_path):
    write_dag_directory(tmp_path / "dags", project_directory)
    (project_directory / "stratagem_dags.py").unlink()
    (project_directory / "script.py").write_text("print('not about airflow or dags')")
    write_dag_directory(tmp_path / "dags", project_directory)
    [file] = (tmp_path / "dags").iterdir()
    assert f"build_dags({str(project_directory)!r})" in file.read_text()

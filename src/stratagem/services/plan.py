"""Determines which services a project needs, and the command and environment of each."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from stratagem.errors import InputError
from stratagem.services.addresses import (
    LOOPBACK,
    ServiceEndpoints,
    find_free_port,
    is_listening,
    is_responding,
)
from stratagem.services.airflow_home import AIRFLOW_COMMAND, SCHEDULER_COMMAND, USERNAME, prepare_airflow
from stratagem.services.client import AirflowClient
from stratagem.services.credentials import Credentials
from stratagem.services.processes import PYTHON_COMMAND, Service
from stratagem.spec.files import list_experiment_files, load_experiment
from stratagem.workspace import Workspace


def plan_services(workspace: Workspace, directory: Path) -> tuple[list[Service], ServiceEndpoints]:
    """Return the services to start and their endpoints. Their files go to the private `directory`."""
    credentials = Credentials.load_or_create(directory / "secrets.json")
    needs_spark = _needs_spark(workspace)
    spark_services, spark_client_environment = (
        _plan_spark_service(workspace, credentials) if needs_spark else ([], {})
    )
    mlflow_services, mlflow_url = _plan_mlflow_service(workspace, credentials)
    port = find_free_port(8080)
    endpoints = ServiceEndpoints(f"http://{LOOPBACK}:{port}", mlflow_url, USERNAME, credentials.password)
    environment = {
        **prepare_airflow(workspace, directory / "airflow", credentials),
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": endpoints.airflow,
        **_build_task_environment(endpoints),
        **spark_client_environment,
    }
    return [
        *_plan_airflow_services(workspace, endpoints, environment, "spark" if needs_spark else "local"),
        *mlflow_services,
        *spark_services,
    ], endpoints


def _needs_spark(workspace: Workspace) -> bool:
    """Return whether a setting or a definition needs Spark. A task whose SQL needs it starts its own session.

    Raises:
        InputError: Spark is needed, and Java is missing.
    """
    project, experiments = workspace.project.spec, []
    # A definition that is invalid, or that `engine: local` rules out, is reported by its own DAG.
    if workspace.settings.engine == "local":
        return False
    for name in list_experiment_files(workspace.directory):
        with suppress(InputError):
            experiments.append(load_experiment(workspace.directory, project, name))
    workspace.select_engine(project.sources, experiments)
    return workspace.engine_choice.name == "spark"


def _plan_spark_service(
    workspace: Workspace, credentials: Credentials
) -> tuple[list[Service], dict[str, str]]:
    """Return the Spark Connect service, unless one is configured, and the environment for its clients."""
    if "SPARK_REMOTE" in os.environ or "spark.remote" in workspace.settings.spark:
        return [], {}
    port = find_free_port()
    token_environment = {"SPARK_CONNECT_AUTHENTICATE_TOKEN": credentials.spark_token}
    command = [*PYTHON_COMMAND, "-m", "stratagem.services.spark_server", str(workspace.directory), str(port)]
    # With a token, the client requires TLS for every host name except `localhost`.
    remote_environment = {"SPARK_REMOTE": f"sc://localhost:{port}"}
    return [
        Service("spark", command, token_environment, readiness_probe=partial(is_listening, port))
    ], token_environment | remote_environment


def _plan_mlflow_service(workspace: Workspace, credentials: Credentials) -> tuple[list[Service], str]:
    """Return the MLflow service, unless a server is configured, and the server's URL."""
    if server_url := workspace.settings.mlflow_server:
        return [], server_url
    port = find_free_port(5000)
    url = f"http://{LOOPBACK}:{port}"
    command = [*PYTHON_COMMAND, "-m", "stratagem.services.mlflow_server", str(workspace.directory), str(port)]
    environment = {"STRATAGEM_PASSWORD": credentials.password}
    return [
        Service("mlflow", command, environment, readiness_probe=partial(is_responding, url, "/health"))
    ], url


def _plan_airflow_services(
    workspace: Workspace, endpoints: ServiceEndpoints, environment: dict[str, str], engine_name: str
) -> list[Service]:
    client, start_time = AirflowClient(endpoints), datetime.now(UTC)
    has_dags = workspace.project.spec.captured_sources or list_experiment_files(workspace.directory)
    make_service = partial(Service, environment=environment, depends_on="airflow-migrate")
    return [
        Service("airflow-migrate", [*AIRFLOW_COMMAND, "db", "migrate"], environment),
        make_service(
            "airflow-api",
            [*AIRFLOW_COMMAND, "api-server", "--host", LOOPBACK],
            readiness_probe=client.is_responding,
        ),
        make_service(
            "airflow-scheduler",
            [*SCHEDULER_COMMAND, engine_name],
            readiness_probe=lambda: client.is_responding() and client.has_scheduled_since(start_time),
        ),
        make_service(
            "airflow-dag-processor",
            [*AIRFLOW_COMMAND, "dag-processor"],
            readiness_probe=lambda: (
                not has_dags or (client.is_responding() and client.has_parsed_since(start_time))
            ),
        ),
    ]


def _build_task_environment(endpoints: ServiceEndpoints) -> dict[str, str]:
    no_proxy_hosts = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "localhost", LOOPBACK]
    return {
        "STRATAGEM_AIRFLOW_UI": endpoints.airflow,
        "STRATAGEM_MLFLOW_UI": endpoints.mlflow,
        "no_proxy": ",".join(filter(None, no_proxy_hosts)),
    }

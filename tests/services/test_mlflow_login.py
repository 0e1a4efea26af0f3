"""The MLflow server of `stratagem up` requires the login that the command prints."""

import time

import psutil
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from stratagem.demo.files import ensure_demo_directory
from stratagem.errors import InputError
from stratagem.services.addresses import create_local_client
from stratagem.services.mlflow_server import serve_mlflow
from stratagem.services.plan import plan_services
from stratagem.services.processes import ProcessSupervisor
from stratagem.workspace import Workspace

SEARCH_PATH = "/ajax-api/2.0/mlflow/experiments/search"


@pytest.fixture(scope="module")
def logs_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def addresses(tmp_path_factory, logs_directory):
    workspace = Workspace(ensure_demo_directory(tmp_path_factory.mktemp("login") / "project"))
    services, addresses = plan_services(workspace, tmp_path_factory.mktemp("services"))
    (workspace.settings.home / "logs").mkdir()
    [service] = [service for service in services if service.name == "mlflow"]
    with ProcessSupervisor(logs_directory) as processes:
        processes.start_service(service)
        while not processes.is_ready(service):
            processes.check_services()
            time.sleep(0.2)
        yield addresses


@pytest.fixture
def authenticated_client(addresses):
    with create_local_client(addresses.mlflow, auth=(addresses.username, addresses.password)) as client:
        yield client


@pytest.mark.parametrize("login", [None, ("admin", ""), ("admin", "incorrect"), ("ädmin", "é")])
def test_every_route_except_the_health_check_requires_the_login(addresses, login):
    requests = [
        ("POST", "/api/2.0/mlflow/model-versions/create"),
        ("POST", SEARCH_PATH),
        ("POST", "/graphql"),
        ("POST", "/v1/traces"),
        ("PUT", "/api/2.0/mlflow-artifacts/artifacts/model.json"),
        ("GET", "/get-artifact"),
        ("GET", "/health/other"),
        ("GET", "/"),
    ]
    with create_local_client(addresses.mlflow, auth=login) as client:
        assert {client.request(*request).status_code for request in requests} == {401}
        assert client.get("/health").status_code == 200


def test_mlflows_client_registers_a_version_only_with_the_login(addresses, monkeypatch):
    client = MlflowClient(addresses.mlflow, addresses.mlflow)
    with pytest.raises(MlflowException, match="MLFLOW_TRACKING_PASSWORD"):
        client.create_registered_model("model")
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", addresses.username)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", addresses.password)
    client.create_registered_model("model")
    assert client.create_model_version("model", "s3://bucket/model").version == "1"


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]
)
def test_a_cross_origin_request_is_rejected_even_with_the_login(addresses, authenticated_client, headers):
    body = {"max_results": 1}
    assert authenticated_client.post(SEARCH_PATH, json=body, headers=headers).status_code == 403
    assert authenticated_client.post(SEARCH_PATH, json=body, headers={"Origin": addresses.mlflow}).is_success


def test_a_link_from_another_origin_opens_the_ui(authenticated_client):
    headers = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"}
    assert "mlflow.workflowType_v1" in authenticated_client.get("/", headers=headers).text


def test_the_password_is_in_no_command_line_or_log(addresses, logs_directory):
    [supervisor_process] = [
        process
        for process in psutil.Process().children()
        if "mlflow_server" in str(process.as_dict(["cmdline"]))
    ]
    server_processes = [supervisor_process, *supervisor_process.children(recursive=True)]
    command_lines = str([process.as_dict(["cmdline"]) for process in server_processes])
    assert "uvicorn" in command_lines
    assert addresses.password not in command_lines + (logs_directory / "mlflow.log").read_text()


@pytest.mark.slow
def test_a_browser_with_the_login_lists_the_experiments(addresses, browser):
    login = {"username": addresses.username, "password": addresses.password}
    with browser.new_context(http_credentials=login) as context, context.new_page() as page:
        page.goto(f"{addresses.mlflow}/#/experiments")
        page.get_by_role("link", name="Default").first.wait_for(timeout=120_000)
        page.goto("about:blank")


def test_the_server_does_not_start_without_a_password(monkeypatch):
    monkeypatch.setenv("STRATAGEM_PASSWORD", "")
    with pytest.raises(InputError, match="Set STRATAGEM_PASSWORD"):
        serve_mlflow("sqlite://")

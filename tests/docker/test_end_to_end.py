"""Runs a project from events to a registered model on the Compose services, emulated without Docker."""

import ipaddress
import json
import random
import re
from base64 import b64encode
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import grpc
import psutil
import psycopg2
import pytest
from mlflow import MlflowClient

from stratagem.services import ServiceEndpoints
from stratagem.services.addresses import LOOPBACK, create_local_client
from stratagem.services.client import AirflowClient
from stratagem.spec.url import Url
from tests.docker.compose_file import create_deployment, read_secrets, resolve_services
from tests.docker.containers import ComposeEmulator, run_containers
from tests.servers import wait_until
from tests.services import leaks

pytestmark = pytest.mark.slow

DATABASE_PASSWORD, WAREHOUSE_PASSWORD, MLFLOW_PASSWORD = map(
    leaks.make_special_password, ("base", "house", "flow")
)
FIRST_DAY, DAY_COUNT, USER_COUNT = date(2024, 1, 1), 36, 200
SCHEDULER = "airflow-scheduler-1"

PROJECT = """
name: shop
schedule: "0 0 29 2 *"
sources:
  visits: {{path: "${{VISITS}}", user: id, time: at}}
  plans: {{table: plans, url: '{warehouse}', user: id, static: true}}
attributes:
  visits_7d: {{source: visits, agg: count, window: 7d}}
cohorts:
  everyone:
spark: {{spark.sql.shuffle.partitions: 2}}
"""

EXPERIMENT = """
cohort: everyone
examples: {from: 2024-01-08, to: 2024-01-29, every: 7d}
label: {source: visits, agg: any, horizon: 3d}
split: {test: 2024-01-29}
features:
  plan: {source: plans, agg: last, of: plan}
model: linear
tune: {trials: 4, workers: 2, folds: 2}
"""


@dataclass
class ComposeStack:
    containers: ComposeEmulator
    project: Path
    airflow: AirflowClient
    secrets: dict
    command_lines: dict
    preexisting_processes: set

    @property
    def environment(self):
        return self.containers.services[SCHEDULER]["environment"]

    def execute_sql(self, statement, *values):
        url = Url.parse(self.environment["STRATAGEM_DATABASE"]).to_encoded_string()
        with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
            cursor.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def assert_run_succeeds(self, run):
        wait_until(lambda: self.airflow.get_run_state(run) in ("success", "failed"))
        tasks = self.airflow.list_task_instances(run)
        assert {
            (task["state"], task["state_reason"]) for task in tasks if task["state"] != "success"
        } == set()


def write_project(directory, port=5432):
    """Write a project in which even user ids pay and visit often, so only the PostgreSQL table predicts the label."""
    (directory / "experiments").mkdir(parents=True, exist_ok=True)
    warehouse = f"postgresql://reader:{WAREHOUSE_PASSWORD}@{LOOPBACK}:{port}/stratagem"
    (directory / "stratagem.yaml").write_text(PROJECT.format(warehouse=warehouse))
    (directory / "experiments/back.yaml").write_text(EXPERIMENT)
    (directory / ".env").write_text("VISITS=visits.csv\n")
    draw = random.Random(0).random
    rows = [
        f"{user},{FIRST_DAY + timedelta(day)} 12:00:00\n"
        for day in range(DAY_COUNT)
        for user in range(USER_COUNT)
        if day == 0 or draw() < (0.05 if user % 2 else 0.5)
    ]
    (directory / "visits.csv").write_text("id,at\n" + "".join(rows))


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    project, preexisting_processes = (
        tmp_path_factory.mktemp("project"),
        set(psutil.Process().children(recursive=True)),
    )
    write_project(project)
    docker_directory = create_deployment(
        tmp_path_factory.mktemp("checkout"),
        project,
        POSTGRES_PASSWORD=DATABASE_PASSWORD,
        SPARK_WORKER_CORES=1,
    )
    secrets = read_secrets(docker_directory)
    with (
        leaks.record_command_lines() as command_lines,
        run_containers(resolve_services(docker_directory), tmp_path_factory.mktemp("docker")) as containers,
    ):
        write_project(project, containers.ports["5432"])
        scheduler_environment = containers.services[SCHEDULER]["environment"]
        ui_urls = scheduler_environment["STRATAGEM_AIRFLOW_UI"], scheduler_environment["STRATAGEM_MLFLOW_UI"]
        airflow = AirflowClient(ServiceEndpoints(*ui_urls, "admin", secrets["STRATAGEM_PASSWORD"]))
        wait_until(lambda: len(airflow.send_request("GET", "/dags")["dags"]) == 3)
        yield ComposeStack(containers, project, airflow, secrets, command_lines, preexisting_processes)


@pytest.fixture(scope="module")
def login_failure(stack):
    """Run the daily DAGs, whose first attempt fails to log in to the table, and return that failure's reason."""
    facts_run = stack.airflow.trigger_dag("shop_facts", {"day": str(FIRST_DAY + timedelta(DAY_COUNT))})
    [failed] = wait_until(
        lambda: [
            task
            for task in stack.airflow.list_task_instances(facts_run)
            if task["state"] in ("up_for_retry", "failed")
        ]
    )
    stack.execute_sql(
        "CREATE TABLE plans AS SELECT id, (ARRAY['paid', 'free'])[mod(id, 2) + 1] AS plan "
        "FROM generate_series(0, %s) id; CREATE USER reader PASSWORD %s; GRANT SELECT ON plans TO reader",
        USER_COUNT - 1,
        WAREHOUSE_PASSWORD,
    )
    stack.assert_run_succeeds(facts_run)
    stack.assert_run_succeeds(wait_until(lambda: stack.airflow.list_dag_runs("shop_cohorts"))[0])
    return failed["state_reason"]


@pytest.fixture(scope="module")
def run_id(stack, login_failure):
    run = stack.airflow.trigger_dag("shop_back")
    stack.assert_run_succeeds(run)
    return stack.airflow.get_xcom(run, "labels", "run_id")


@contextmanager
def run_authenticating_proxy(server, server_login, login):
    """Yield the address of a proxy to `server` that requires HTTP basic authentication with `login`."""

    class Proxy(BaseHTTPRequestHandler):
        def forward_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, response_body = 401, b"Log in."
            if self.headers["Authorization"] == f"Basic {b64encode(login.encode()).decode()}":
                headers = {name: value for name, value in self.headers.items() if name == "Content-Type"}
                response = client.request(self.command, self.path, content=body, headers=headers)
                status, response_body = response.status_code, response.content
            self.send_response(status)
            self.end_headers()
            self.wfile.write(response_body)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward_request

        def log_message(self, *_):
            pass

    with (
        create_local_client(server, auth=server_login) as client,
        ThreadingHTTPServer((LOOPBACK, 0), Proxy) as proxy,
    ):
        Thread(target=proxy.serve_forever).start()
        try:
            yield f"{LOOPBACK}:{proxy.server_port}"
        finally:
            proxy.shutdown()


@pytest.fixture(scope="module")
def manual_run(stack, run_id):
    """Run the same experiment from the scheduler's shell, with credentials in the MLflow URL."""
    server_login = "admin", stack.secrets["STRATAGEM_PASSWORD"]
    with run_authenticating_proxy(
        stack.environment["MLFLOW_TRACKING_URI"], server_login, f"me:{MLFLOW_PASSWORD}"
    ) as address:
        command = ["stratagem", "--project", stack.environment["STRATAGEM_PROJECT"], "run", "back", "--json"]
        return stack.containers.execute(
            SCHEDULER, *command, MLFLOW_TRACKING_URI=f"http://me:{MLFLOW_PASSWORD}@{address}"
        )


def test_source_login_failure_is_retried(login_failure):
    assert 'password authentication failed for user "reader"' in login_failure


def test_an_experiment_under_the_scheduler_registers_a_champion(stack, run_id, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", stack.secrets["STRATAGEM_PASSWORD"])
    mlflow = MlflowClient(*[stack.environment["STRATAGEM_MLFLOW_UI"]] * 2)
    run_data = mlflow.get_run(run_id).data
    assert (run_data.metrics["funnel/train"], run_data.metrics["funnel/test"]) == (3 * USER_COUNT, USER_COUNT)
    assert run_data.metrics["auc"] > 0.8
    assert run_data.tags["airflow.url"].startswith(stack.environment["STRATAGEM_AIRFLOW_UI"])
    champion = mlflow.get_model_version_by_alias("shop_back", "champion")
    assert (champion.run_id, champion.source.partition(":")[0]) == (run_id, "mlflow-artifacts")


def test_the_api_server_shows_the_logs_and_the_report_that_the_schedulers_tasks_wrote(stack, run_id):
    [run] = stack.airflow.list_dag_runs("shop_back")
    log = stack.airflow.send_request(
        "GET", f"/dags/shop_back/dagRuns/{run['dag_run_id']}/taskInstances/labels/logs/1"
    )
    assert stack.environment["STRATAGEM_MLFLOW_UI"] in str(log)
    with create_local_client(stack.environment["STRATAGEM_AIRFLOW_UI"]) as client:
        login = {"username": "admin", "password": stack.secrets["STRATAGEM_PASSWORD"]}
        token = client.post("/auth/token", json=login).json()["access_token"]
        page = client.get(
            f"/stratagem/projects/shop/runs/{run_id}/report", headers={"Authorization": f"Bearer {token}"}
        )
    assert run_id[:8] in page.raise_for_status().text


def test_each_component_uses_its_own_database_schema(stack, run_id):
    assert stack.execute_sql("SELECT id, state FROM stratagem_catalog.runs ORDER BY started")[0] == (
        run_id,
        "finished",
    )
    assert stack.execute_sql("SELECT count(*) FROM stratagem_optuna.trials") == [(4,)]
    assert stack.execute_sql("SELECT status FROM stratagem_mlflow.runs WHERE run_uuid = %s", run_id) == [
        ("FINISHED",)
    ]
    assert stack.execute_sql("SELECT state FROM stratagem_airflow.dag_run WHERE dag_id = 'shop_back'") == [
        ("success",)
    ]
    assert stack.execute_sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("plans",)]
    assert list(stack.containers.root.rglob("*.db")) == []


def test_one_driver_serves_every_task_on_both_workers(stack, run_id):
    with create_local_client(f"http://{LOOPBACK}:{stack.containers.ports['8081']}") as master:
        cluster = master.get("/json/").json()
    assert (len(cluster["activeapps"]), cluster["completedapps"]) == (1, [])
    logs = [path.read_text() for path in stack.containers.root.glob("homes/spark-worker-*/work/*/*/stderr")]
    assert ["Finished task" in log for log in logs] == [True, True]


def test_mlflow_requires_the_login(stack):
    with create_local_client(stack.environment["STRATAGEM_MLFLOW_UI"]) as client:
        assert client.post("/api/2.0/mlflow/model-versions/create").status_code == 401
        assert client.get("/api/2.0/mlflow-artifacts/artifacts").status_code == 401


def test_spark_requires_the_token(stack):
    for name in ("spark-master-1", "spark-worker-1", "spark-worker-2"):
        assert "authentication enabled" in (stack.containers.root / f"logs/{name}.log").read_text()
    address = stack.environment["SPARK_REMOTE"].removeprefix("sc://")
    with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as exc_info:
        channel.unary_unary("/spark.connect.SparkConnectService/Config")(b"", timeout=60)
    assert exc_info.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_mlflow_url_with_credentials_logs_a_run_and_loads_the_champion(manual_run):
    assert manual_run.returncode == 0, manual_run.stderr
    result = json.loads(manual_run.stdout)
    assert result["registered"]["alias"] == "challenger"
    assert re.fullmatch(rf"http://{LOOPBACK}:\d+", result["tracking_uri"])


def test_every_listener_is_on_loopback(stack, run_id):
    listeners = set()
    for process in set(psutil.Process().children(recursive=True)) - stack.preexisting_processes:
        with suppress(psutil.Error):
            listeners |= {
                connection.laddr for connection in process.net_connections() if connection.status == "LISTEN"
            }
    assert {str(address.port) for address in listeners} > {
        stack.containers.ports[port] for port in ("7077", "15002")
    }
    assert all(ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback for address in listeners)


def test_no_password_leaks_to_files_command_lines_or_the_database(stack, login_failure, manual_run):
    root = stack.containers.root
    contents = leaks.read_file_contents(root) | stack.command_lines.copy()
    contents |= {
        "dump": leaks.dump_database(stack.environment["STRATAGEM_DATABASE"]),
        "run": str(manual_run).encode(),
    }
    for expected in ("attempt=2.log", "MLmodel", "definitions/stratagem.yaml", ".parquet", "ExecutorBackend"):
        assert any(expected in name for name in contents)
    assert b"stratagem_airflow.xcom" in contents["dump"]
    assert leaks.find_leaks(
        [DATABASE_PASSWORD, WAREHOUSE_PASSWORD, MLFLOW_PASSWORD], leaks.read_file_contents(stack.project)
    ) == [str(stack.project / "stratagem.yaml")]
    assert leaks.find_leaks([DATABASE_PASSWORD, WAREHOUSE_PASSWORD, MLFLOW_PASSWORD], contents) == []
    leaking_files = leaks.find_leaks(stack.secrets.values(), contents)
    assert {Path(name).name for name in leaking_files} == {"passwords.json", "spark-defaults.conf"}
    assert all(Path(name).is_relative_to(root / "homes") for name in leaking_files)

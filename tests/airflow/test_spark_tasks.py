"""Tests Airflow tasks that need Spark, with and without a shared Spark Connect server."""

from datetime import UTC, datetime

import grpc
import psutil
import pytest

from stratagem.demo.runner import DemoRunner
from stratagem.services import run_services
from stratagem.workspace import Workspace
from tests.airflow.stack import QUICK_EXPERIMENT, STALE_SINCE, write_shop

SPARK_ONLY_FEATURE = "  sound: {source: visits, agg: last, of: soundex(string(id))}\n"


@pytest.fixture
def directory(tmp_path):
    now = datetime.now(UTC)
    write_shop(directory := tmp_path / "stale", now, (now.day + 13) % 28 + 1, STALE_SINCE)
    experiment = QUICK_EXPERIMENT.replace("features:\n", f"features:\n{SPARK_ONLY_FEATURE}")
    (directory / "experiments/quick.yaml").write_text(experiment)
    return directory


def run_dags(stack, workspace):
    (runner := DemoRunner(stack, workspace)).run_snapshot(STALE_SINCE)
    result = runner.run_experiment("quick")
    assert (len(result["trials"]), result["funnel"]["test"]) == (4, 60)


@pytest.mark.slow
def test_task_whose_sql_needs_spark_starts_its_own_session(directory, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "auto")
    with run_services(workspace := Workspace(directory)) as stack:
        run_dags(stack, workspace)
    assert not (stack.log_directory / "spark.log").exists()
    spark_logs = [
        path for path in stack.log_directory.glob("tasks/**/*.log") if "Starting Spark" in path.read_text()
    ]
    assert "task_id=features" in {path.parent.name for path in spark_logs}
    assert {path.name for path in spark_logs} == {"attempt=1.log"}


@pytest.mark.slow
def test_tasks_share_a_spark_server_that_requires_authentication(directory, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    with run_services(workspace := Workspace(directory)) as stack:
        [server] = [
            process
            for process in psutil.Process().children()
            if "stratagem.services.spark_server" in process.cmdline()
        ]
        [jvm] = [process for process in server.children(recursive=True) if process.name() == "java"]
        listeners = [
            connection.laddr for connection in jvm.net_connections() if connection.status == "LISTEN"
        ]
        assert {address.ip.removeprefix("::ffff:") for address in listeners} == {"127.0.0.1"}
        with (
            grpc.insecure_channel(f"localhost:{server.cmdline()[-1]}") as channel,
            pytest.raises(grpc.RpcError) as exc_info,
        ):
            channel.unary_unary("/spark.connect.SparkConnectService/Config")(b"", timeout=60)
        assert exc_info.value.code() == grpc.StatusCode.UNAUTHENTICATED
        run_dags(stack, workspace)
    assert psutil.wait_procs([jvm], timeout=5)[1] == []

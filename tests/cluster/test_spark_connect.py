"""A Spark Connect server on a standalone cluster. Neither it nor its executors can import Stratagem."""

import json
import subprocess

import pytest

from tests.cluster import shop
from tests.cluster.standalone import (
    FAST_JVM_OPTIONS,
    REQUIRED_LIBRARIES,
    create_minimal_venv,
    get_listening_addresses,
    run_python,
)

pytestmark = pytest.mark.usefixtures("project_directory")

SETTINGS = {
    "spark.driver.extraJavaOptions": FAST_JVM_OPTIONS,
    "spark.executor.extraJavaOptions": FAST_JVM_OPTIONS,
}


@pytest.fixture(scope="module")
def remote(cluster):
    return cluster.start_connect_server(SETTINGS)[1]


def test_executors_cannot_import_stratagem(cluster, tmp_path):
    result = subprocess.run([cluster.python, "-c", "import stratagem"], cwd=tmp_path, capture_output=True)
    assert b"No module named 'stratagem'" in result.stderr


def test_every_step_matches_local_spark(remote, spark, tmp_path):
    store = tmp_path / "the stöck 100%"
    settings = {"store": store.as_uri(), "spark": {"spark.remote": remote, "spark.driver.memory": "1g"}}
    cluster_project = shop.write_shop(tmp_path / "thére [1]", settings)
    completed_process = run_python(shop.__file__, cluster_project, cwd=cluster_project)
    assert [line for line in completed_process.stderr.splitlines() if not line.startswith("✓")] == []
    assert json.loads(completed_process.stdout) == shop.run_workflow(shop.write_shop(tmp_path / "local"))
    assert (store / "facts").is_dir()


PROBE_SCRIPT = """
import json, sys
from stratagem import InputError, Project
from stratagem.engine.spark.executors import count_task_slots
from stratagem.engine.spark.session import get_or_create_session
from stratagem.storage.store import Store
from stratagem.workspace import Workspace

def get_error_message(operation):
    try:
        operation()
    except InputError as error:
        return str(error)

spark, probe_results = get_or_create_session(), {}
probe_results["cores"] = count_task_slots(spark)
engine = Workspace("shared").engine
probe_results["partitions"] = engine.session.conf.get("spark.sql.shuffle.partitions")
for name in sys.argv[2:]:
    probe_results[name] = get_error_message(Project.open(name).snapshot)
store = Store("/proc/self/cwd/unseen")
probe_results["unseen write"] = get_error_message(lambda: engine.create_range(9).write(store, "table"))
spark.conf.set("spark.sql.execution.pyspark.python", sys.argv[1])
probe_results["library"] = get_error_message(Project.open("shared").snapshot)
print(json.dumps(probe_results))
"""


@pytest.fixture(scope="module")
def probe_results(cluster, remote):
    """The results of the probe script.

    Each process has its own /proc/self/cwd, which simulates a disk that only one host can access. The client's
    working directory is the same as the server's.
    """
    shop.write_shop(cluster.directory / "shared")
    shop.write_shop(cluster.directory / "store", {"store": "/proc/self/cwd/unseen"})
    orders = {"path": "/proc/self/cwd/shared/orders", "user": "customer", "time": "at"}
    shop.write_shop(cluster.directory / "source", sources={"orders": orders})
    incomplete_python = create_minimal_venv(cluster.directory / "lacking", REQUIRED_LIBRARIES[:-1])
    completed_process = run_python(
        "-c", PROBE_SCRIPT, incomplete_python, "store", "source", cwd=cluster.directory, SPARK_REMOTE=remote
    )
    return json.loads(completed_process.stdout)


def test_partitions_follow_the_cluster(probe_results):
    assert (probe_results["cores"], probe_results["partitions"]) == (2, "8")


def test_store_that_executors_cannot_access_is_rejected(probe_results):
    assert "cannot use the store, /proc/self/cwd/unseen: no such file" in probe_results["store"]


def test_source_that_executors_cannot_access_is_rejected(probe_results):
    assert "sources.orders.path" in probe_results["source"]
    assert "it has no /proc/self/cwd/shared/orders/part 0.parquet" in probe_results["source"]


def test_rows_written_to_an_executors_local_disk_are_reported_missing(probe_results):
    assert "Spark wrote 9 rows, but 0 reached the store" in probe_results["unseen write"]


def test_missing_library_is_named(probe_results):
    assert "executors lacks `pydantic`" in probe_results["library"]


def test_everything_listens_on_loopback(cluster, probe_results):
    assert {host for process in cluster.processes for host, _ in get_listening_addresses(process)} == {
        "127.0.0.1"
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "lightgbm"])
def test_spark_engine_and_segments_match_local_spark(remote, spark, tmp_path, kind):
    cluster_project = shop.write_shop(
        tmp_path / "cluster", {"spark": {"spark.remote": remote}}, shop.make_spark_experiment(kind)
    )
    result = json.loads(run_python(shop.__file__, cluster_project, cwd=cluster_project).stdout)
    local_result = shop.run_workflow(
        shop.write_shop(tmp_path / "local", experiment=shop.make_spark_experiment(kind))
    )
    assert (result["dataset"], result["scores"][0]) == (local_result["dataset"], local_result["scores"][0])
    assert result["metrics"] == pytest.approx(local_result["metrics"], abs=0.01)

"""Tests with a driver on the standalone cluster, in which executors and Python workers are killed during tasks."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
import sqlalchemy as sa

from tests.cluster import shop
from tests.cluster.standalone import run_python
from tests.servers import FAST_JVM_OPTIONS, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project_directory")]


def make_cluster_settings(cluster):
    settings = {"spark.master": cluster.master, "spark.pyspark.python": str(cluster.python)}
    return {
        "spark": settings
        | {f"spark.{role}.extraJavaOptions": FAST_JVM_OPTIONS for role in ("driver", "executor")}
    }


def run_in_subprocess(directory, *steps):
    return json.loads(run_python(shop.__file__, directory, *steps, cwd=directory).stdout)


def run_with_kill(cluster, target, write_type, directory, *steps):
    """Run `steps`, and kill `target`, an executor or a Python worker, during a write of type `write_type`.

    A task that outlives its executor finishes its write after the workflow has ended.
    """
    control_directory = cluster.directory / "python"
    (control_directory / write_type).touch()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_in_subprocess, directory, *steps)
        wait_until(lambda: future.done() or any(control_directory.glob("stalled-*")), 600)
        assert not future.done(), future.result()
        (stall_file,) = control_directory.glob("stalled-*")
        worker = psutil.Process(int(stall_file.name.partition("-")[2]))
        executor = cluster.find_executor(worker)
        assert "CoarseGrainedExecutorBackend" in " ".join(executor.cmdline())
        (executor if target == "executor" else worker).kill()
        try:
            result = future.result()
            assert is_alive(worker) == (target == "executor")
        finally:
            stall_file.unlink()
    wait_until(lambda: not is_alive(worker))
    return result


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("target", ["executor", "Python worker"])
def test_kill_in_capture_and_in_features_changes_no_result(cluster, spark, tmp_path, target):
    expected = shop.run_workflow(shop.write_shop(tmp_path / "local"))
    cluster_project = shop.write_shop(tmp_path / "cluster", make_cluster_settings(cluster))
    result = run_with_kill(cluster, target, "parquet", cluster_project, "snapshot")
    result |= run_with_kill(cluster, target, "parquet", cluster_project, "run", "score")
    assert result == expected
    # By now the tasks that outlived their executors have finished too.
    assert run_in_subprocess(cluster_project, "snapshot", "run").items() <= expected.items()
    assert not any(cluster_project.glob(".stratagem/store/scratch/*"))


@pytest.mark.parametrize("write_type", ["spill", "parquet"])
def test_kill_in_a_capture_of_several_buckets_changes_no_result(cluster, spark, tmp_path, write_type):
    rng, row_count = np.random.default_rng(0), 1_500_000
    times = np.datetime64("2024-01-01", "us") + rng.integers(0, 90 * 86_400 * 10**6, row_count)
    pd.DataFrame({"customer": rng.integers(0, 9000, row_count), "at": times}).to_parquet(
        tmp_path / "orders.parquet", row_group_size=200_000
    )
    large_sources = {"orders": {"path": "../orders.parquet", "user": "customer", "time": "at"}}
    expected = shop.run_workflow(shop.write_shop(tmp_path / "local", sources=large_sources), ["snapshot"])
    cluster_project = shop.write_shop(
        tmp_path / "cluster", make_cluster_settings(cluster), sources=large_sources
    )
    assert run_with_kill(cluster, "executor", write_type, cluster_project, "snapshot") == expected
    assert len(list(cluster_project.glob(".stratagem/store/facts/orders/*/*.parquet"))) == 2


def test_every_reader_works_on_the_cluster(cluster, spark, postgres, tmp_path):
    visits = pd.DataFrame({"who": ["007", "8", "8"], "at": ["2024-03-23", "2024-03-24", "2024-03-24"]})
    visits.to_excel(tmp_path / "visits.xlsx", index=False)
    visits.to_json(tmp_path / "visits.jsonl", orient="records", lines=True)
    engine = sa.create_engine(postgres.replace("://", "+psycopg2://", 1))
    visits.to_sql("cluster_visits", engine, index=False)
    engine.dispose()
    origins = {
        "excel": {"path": "../visits.xlsx"},
        "lines": {"path": "../visits.jsonl"},
        "database": {"url": postgres, "table": "cluster_visits"},
        "query": {"sql": "SELECT who, at FROM excel UNION ALL SELECT who, at FROM database"},
    }
    sources = {name: origin | {"user": "who", "time": "at"} for name, origin in origins.items()}
    result = run_in_subprocess(
        shop.write_shop(tmp_path / "cluster", make_cluster_settings(cluster), sources=sources), "snapshot"
    )
    assert [result[name][0] for name in origins] == [3, 3, 3, 6]
    assert result == shop.run_workflow(shop.write_shop(tmp_path / "local", sources=sources), ["snapshot"])


USER_SESSION_SCRIPT = """
import json, os, sys, time
from pyspark.sql import SparkSession
from stratagem import Project, Segment, stratify

loopback = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}
spark = SparkSession.builder.config(map=json.loads(sys.argv[1]) | loopback).getOrCreate()
before = spark.conf.getAll
Project.open(".").snapshot("2024-03-25", "2024-03-25")
members = Project.open(".").cohort("active", "2024-03-25")
rules = [Segment("country = 'NO'").count(20)]
from_pandas = stratify(members.toPandas(), rules, size=50).rows
sample = stratify(members.selectExpr("*", "rand() AS noise"), rules, size=50).rows
rows = sorted(sample.collect())
open("ready", "w").close()
while os.path.exists("ready"):
    time.sleep(0.05)
assert sorted(sample.collect()) == rows
assert spark.conf.getAll == before
print(json.dumps([len(from_pandas), len(rows), sum(row.country == "NO" for row in rows)]))
"""


def test_callers_own_session_works_and_its_sample_outlives_an_executor(cluster, tmp_path):
    cluster_project, settings = shop.write_shop(tmp_path), json.dumps(make_cluster_settings(cluster)["spark"])
    with ThreadPoolExecutor() as pool:
        environment = {"PYSPARK_PYTHON": str(cluster.python)}
        future = pool.submit(
            run_python, "-c", USER_SESSION_SCRIPT, settings, cwd=cluster_project, **environment
        )
        wait_until(lambda: future.done() or (cluster_project / "ready").exists(), 600)
        assert not future.done(), future.result()
        cluster.processes[1].children()[0].kill()
        (cluster_project / "ready").unlink()
        assert json.loads(future.result().stdout) == [50, 50, 20]

"""A whole experiment on a cluster, with a small driver."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.harness import print_result, track_peak_memory
from benchmarks.tuning_data import write_project
from tests.cluster.standalone import REQUIRED_LIBRARIES, StandaloneCluster

EXPERIMENT = """
label: {source: rows, value: outcome}
context: [a, b, c, d, e, f, visits, country]
split: {test: row % 5 = 0}
slices: [visits > 4]
model: {engine: spark, params: {learning_rate: 0.3}}
tune: {trials: 5, workers: 3}
"""


@contextmanager
def _create_cluster_project(row_count: int) -> Iterator[Path]:
    with (
        TemporaryDirectory() as temporary_directory,
        StandaloneCluster(Path(temporary_directory), (*REQUIRED_LIBRARIES, "lightgbm")) as cluster,
    ):
        write_project("generated", project_directory := Path(temporary_directory, "project"), row_count)
        spark_settings = {"spark.master": cluster.master, "spark.pyspark.python": str(cluster.python)}
        spark_settings |= {"spark.driver.memory": "768m", "spark.executor.memory": "3g"}
        project = {
            "name": "generated",
            "sources": {"rows": {"path": "rows.parquet"}},
            "spark": spark_settings,
        }
        (project_directory / "stratagem.yaml").write_text(json.dumps(project))
        (project_directory / "experiments/outcome.yaml").write_text(EXPERIMENT)
        yield project_directory


def _measure_experiment(row_count: int) -> None:
    with _create_cluster_project(row_count) as project_directory:
        start_time = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "stratagem",
            "--project",
            project_directory,
            "run",
            "outcome",
            "--json",
        ]
        driver = psutil.Popen(command, stdout=subprocess.PIPE)
        with track_peak_memory(lambda: [driver, *driver.children(recursive=True)]) as peaks:
            result = json.loads(driver.communicate()[0])
    memory = ", ".join(f"{name} {peaks[name] / 2**20:.0f} MB" for name in ("JVM", "Python"))
    print_result(
        f"{row_count:,} examples",
        time.perf_counter() - start_time,
        note=f"AUC {result['metrics']['auc']:.4f}; {memory}",
    )
    print("   ", ", ".join(f"{step} {seconds:.0f} s" for step, seconds in result["seconds"].items()))


def benchmark_million() -> None:
    """The whole experiment on a standalone cluster of two executors, and the driver's peak memory."""
    _measure_experiment(1_000_000)


def benchmark_five_million() -> None:
    """The same with five times the examples."""
    _measure_experiment(5_000_000)


CASES = [benchmark_million, benchmark_five_million]

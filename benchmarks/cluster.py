"""Compares one executor with two, on a standalone cluster on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import measure_seconds, print_result
from benchmarks.measures import BASIC_AGGREGATIONS, create_event_project
from stratagem.engine.spark.executors import count_task_slots
from stratagem.engine.spark.session import get_or_create_session
from tests.cluster.standalone import StandaloneCluster
from tests.servers import wait_until

# An executor's JVM would otherwise collect garbage and size its pools for all the machine's cores.
_EXECUTOR_JVM_OPTIONS = "-XX:+UseSerialGC -XX:ActiveProcessorCount=1"


@contextmanager
def _run_cluster(executor_count: int) -> Iterator[None]:
    """Start a cluster and a session. Each worker, with its executor and Python processes, is pinned to one core."""
    with (
        TemporaryDirectory() as directory,
        StandaloneCluster(Path(directory), workers=executor_count) as cluster,
    ):
        for worker, core in zip(cluster.processes[1:], cluster.processes[0].cpu_affinity(), strict=False):
            # A worker starts threads until it has registered. Threads started later inherit the affinity.
            wait_until(
                lambda: (
                    Path(directory, "master.log").read_text().count("Registering worker") == executor_count
                )
            )
            for thread in worker.threads():
                os.sched_setaffinity(thread.id, {core})
        spark = get_or_create_session(
            {
                "spark.master": cluster.master,
                "spark.pyspark.python": str(cluster.python),
                "spark.executor.memory": "2g",
                "spark.executor.extraJavaOptions": _EXECUTOR_JVM_OPTIONS,
                "spark.sql.session.timeZone": "UTC",
            }
        )
        try:
            wait_until(lambda: count_task_slots(spark) == executor_count)
            yield
        finally:
            spark.stop()


def benchmark_executors() -> None:
    """20M events and 500,000 examples; count, sum and max over four windows. Each executor has one core."""
    previous_seconds = {}
    for executor_count in (2, 1):
        with _run_cluster(executor_count), create_event_project() as project:
            capture_seconds, _ = measure_seconds(partial(project.capture, rebuild=True), warmups=1)
            feature_seconds, _ = measure_seconds(
                partial(project.compute_features, BASIC_AGGREGATIONS), repeats=3, warmups=2
            )
            stored_bytes = sum(
                file.stat().st_size for file in project.directory.glob(".stratagem/store/facts/*/*/*")
            )
        for job, job_seconds in (("capture", capture_seconds), ("features", feature_seconds)):
            print_result(f"{job}, executors: {executor_count}", job_seconds, previous_seconds.get(job))
            previous_seconds[job] = job_seconds
    print(f"  {stored_bytes / 2 / project.event_count:.1f} bytes an event in the store")


CASES = [benchmark_executors]

"""Probes a cluster's executors for their task slots, and for access to the store and to source files."""

import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from stratagem.engine.spark.code_shipping import serialize_with_source
from stratagem.engine.spark.errors import translate_job_errors
from stratagem.engine.spark.session import is_cluster, is_embedded
from stratagem.errors import InputError
from stratagem.progress import report_progress
from stratagem.storage.staging import StagingArea, open_staging_area
from stratagem.storage.store import Store
from stratagem.storage.uris import escape_glob, is_local

_SHARED_STORAGE_HINT = (
    "Use a directory that every machine of the cluster mounts at the same path, "
    "or a URI such as s3a://bucket/name."
)


def get_default_parallelism(spark: SparkSession) -> int:
    """Return Spark's default number of tasks for a job: the executors' cores, and on a cluster at least 2."""
    if is_cluster(spark):
        # Only registered executors are counted, and a first job waits for them to register.
        spark.range(1).collect()
    return int(spark.range(2**20).select(F.spark_partition_id()).tail(1)[0][0]) + 1


def count_task_slots(spark: SparkSession) -> int:
    """Return how many tasks can run at once. This never overestimates, so a barrier stage of that size fits."""
    parallelism = get_default_parallelism(spark)
    override_keys = ("spark.default.parallelism", "spark.sql.leafNodeDefaultParallelism", "spark.task.cpus")
    if all(spark.conf.get(key, None) is None for key in override_keys) and (
        parallelism > 2 or not is_cluster(spark)
    ):
        return parallelism
    intervals_by_executor = defaultdict(list)
    for probe in _run_probe_tasks(
        spark, _measure_task_interval, "executor string, start double, end double", parallelism
    ):
        intervals_by_executor[probe.executor].append((probe.start, probe.end))
    return sum(
        max(sum(start <= instant < end for start, end in intervals) for instant, _ in intervals)
        for intervals in intervals_by_executor.values()
    )


def require_store_access(spark: SparkSession, store: Store) -> None:
    """Raise `InputError` unless Spark's driver and executors see the same files in `store` as this process."""
    if is_embedded(spark) and is_local(store.root):
        return
    with open_staging_area(store) as staging:
        name, stream = staging.create_file()
        with stream:
            stream.write(b"?")
        _require_driver_access(spark, staging.scratch.get_uri(name), f"the store, {store.root}")
        if is_cluster(spark):
            _require_executor_access(
                spark, partial(_check_staging_access, staging, name), f"the store, {store.root}"
            )


def require_file_access(spark: SparkSession, sizes: Mapping[str, int]) -> None:
    """Raise `InputError` unless Spark's driver and executors can read a source's files.

    Args:
        spark: The session.
        sizes: The size in bytes of each file, by location. An executor may have a stale copy at the same path,
            so sizes are compared.
    """
    first_path = next(iter(sizes))
    if not (is_embedded(spark) and is_local(first_path)):
        _require_driver_access(spark, first_path, first_path)
    if is_cluster(spark) and (local_sizes := {path: size for path, size in sizes.items() if is_local(path)}):
        _require_executor_access(spark, partial(_check_file_sizes, local_sizes), "the source's files")


def _require_driver_access(spark: SparkSession, location: str, description: str) -> None:
    try:
        spark.read.text(escape_glob(location)).inputFiles()
    except Exception as error:
        if "PATH_NOT_FOUND" in str(error):
            raise InputError(f"Spark's driver cannot see {description}. {_SHARED_STORAGE_HINT}") from None
        if missing_class := re.search(r'No FileSystem for scheme "\w+"|Class \S+ not found', str(error)):
            raise InputError(
                f"Spark cannot open {description}: {missing_class[0]}. Give Spark the jars of that file system."
            ) from None
        raise


def _require_executor_access(spark: SparkSession, check_access: Callable[[], None], description: str) -> None:
    with report_progress("Checking Spark's executors"):
        probes = _run_probe_tasks(
            spark,
            partial(_try_access, check_access),
            "host string, error string",
            get_default_parallelism(spark),
        )
    if failed_probe := next((probe for probe in probes if probe.error), None):
        raise InputError(
            f"Spark's executor on {failed_probe.host} cannot use {description}: {failed_probe.error}. "
            f"{_SHARED_STORAGE_HINT}"
        )


def _run_probe_tasks(
    spark: SparkSession, probe: Callable[[], list[Any]], schema: str, task_count: int
) -> list[Any]:
    """Call `probe` in each of `task_count` tasks, and return its results as rows of `schema`."""
    with translate_job_errors():
        return (
            spark.range(task_count, numPartitions=task_count)
            .mapInArrow(serialize_with_source(partial(_run_probe, probe)), schema)
            .collect()
        )


def _run_probe(probe: Callable[[], list[Any]], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for _ in batches:
        values = probe()
        yield pa.record_batch([[value] for value in values], [f"c{index}" for index in range(len(values))])


def _measure_task_interval() -> list[Any]:
    """Occupy a task slot briefly, and return the executor's identity and the start and end times."""
    start = time.time()
    time.sleep(0.5)
    return [f"{socket.gethostname()} {os.getppid()}", start, time.time()]


def _try_access(check_access: Callable[[], None]) -> list[Any]:
    """Return the host name, and the `OSError` message of `check_access` or an empty string."""
    try:
        check_access()
    except OSError as error:
        return [socket.gethostname(), os.strerror(error.errno).lower() if error.errno else str(error)]
    return [socket.gethostname(), ""]


def _check_staging_access(staging: StagingArea, name: str) -> None:
    staging.open_file(name).close()
    staging.create_file()[1].close()


def _check_file_sizes(sizes: Mapping[str, int]) -> None:
    for path, size in sizes.items():
        if not Path(path).is_file():
            raise OSError(f"it has no {path}")
        if Path(path).stat().st_size != size:
            raise OSError(f"its {path} differs in size from the driver's")

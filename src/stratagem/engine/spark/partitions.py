"""The Spark implementation of `PartitionedDataset`, with one task for each partition.

Each task reads its own rows from the store, so no row passes through a JVM. Tasks are stateless, and each attempt
writes to a new file that is used only if the task returns its name, so a lost executor changes no result.
"""

import gc
import pickle
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from secrets import token_bytes
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from stratagem.engine.partitions import PartitionedDataset, WorkerGroup
from stratagem.engine.spark.code_shipping import serialize_with_source
from stratagem.engine.spark.errors import translate_job_errors
from stratagem.engine.spark.executors import count_task_slots
from stratagem.engine.spark.worker_group import join_worker_group
from stratagem.errors import EngineError, InputError
from stratagem.storage.staging import StagingArea, open_staging_area

MAX_COLLECTED_BYTES = 8 * 2**20
"""The limit on all of a job's collected results. Larger results are staged, and the driver loads one at a time."""

SLOT_TIMEOUT_SECONDS = 300
"""How long to wait for the task slots that a worker group needs."""

_MIN_REDUCE_TASKS = 8
_SHUFFLE_SCHEMA = pa.schema({"bytes": pa.large_binary()})


@dataclass(frozen=True)
class SparkTaskRunner:
    """Runs Python functions as Spark tasks."""

    spark: SparkSession
    staging: StagingArea
    slot_count: int | None = None
    """The maximum size of a worker group. None if Spark runs in one process, where one task can use all cores."""

    def run_tasks[T](self, tasks: Sequence[Callable[[], T]]) -> Iterator[T]:
        """Run each function in its own task, and return the results in order.

        An exception that a function raises is raised again when the iterator reaches its result.

        Raises:
            EngineError: The job fails for a reason other than its input, such as a lost file or executor.
        """
        return self._run_job(
            partial(_run_task, tasks, self.staging, MAX_COLLECTED_BYTES // len(tasks)), len(tasks)
        )

    def run_worker_group[T](self, function: Callable[[WorkerGroup], T], max_workers: int) -> T:
        """Run `function` in a barrier stage of at most `max_workers` tasks, and return the result of rank 0."""
        if self.slot_count is None:
            return next(self.run_tasks([partial(function, WorkerGroup())]))
        worker_count = max(1, min(max_workers, self.slot_count))
        result: T = next(
            self._run_job(
                partial(_run_group_task, function, token_bytes(32), self.staging),
                worker_count,
                worker_count > 1,
            )
        )
        return result

    def _run_job(
        self, run_task: Callable[[int], bytes], task_count: int, barrier: bool = False
    ) -> Iterator[Any]:
        with _raise_as_engine_error(Exception), translate_job_errors():
            if barrier:
                self._wait_for_slots(task_count)
            task_indices = self.spark.range(task_count, numPartitions=task_count)
            job = task_indices.mapInArrow(
                serialize_with_source(partial(_run_task_batches, run_task)),
                "task_index long, result binary",
                barrier,
            )
            # Spark retries a barrier stage that loses a task only if it is not the job's last stage.
            results = sorted((job.repartition(1) if barrier else job).collect())
        return (_deserialize_result(result) for _, result in results)

    def _wait_for_slots(self, required_count: int) -> None:
        """Wait for `required_count` task slots. A smaller worker group would train different trees."""
        deadline = time.monotonic() + SLOT_TIMEOUT_SECONDS
        while (slot_count := count_task_slots(self.spark)) < required_count:
            if time.monotonic() > deadline:
                raise EngineError(
                    f"This run's trees are trained by {required_count} tasks at once, and Spark has slots for only "
                    f"{slot_count}. Restore its executors, and run it again."
                )
            time.sleep(1)


class SparkPartitionedDataset[T](PartitionedDataset[T]):
    """A data set whose operations run on Spark's executors. `map` is lazy, and `persist` writes to the store."""

    def __init__(self, loaders: Iterable[Callable[[], T]], runner: SparkTaskRunner) -> None:
        super().__init__(loaders)
        self._runner = runner

    def select_first_partition(self) -> SparkPartitionedDataset[T]:
        return SparkPartitionedDataset(self.loaders[:1], self._runner)

    def map[U](
        self, function: Callable[..., U], *others: PartitionedDataset[Any]
    ) -> SparkPartitionedDataset[U]:
        return SparkPartitionedDataset(self._map_loaders(function, others), self._runner)

    def persist(self) -> SparkPartitionedDataset[T]:
        staging = self._runner.staging
        return SparkPartitionedDataset(
            [partial(staging.load_object, name) for name in self.map_collect(staging.save_object)],
            self._runner,
        )

    @contextmanager
    def persist_temporarily(self) -> Iterator[SparkPartitionedDataset[T]]:
        with _raise_as_engine_error(OSError), open_staging_area(self._runner.staging.scratch) as staging:
            yield SparkPartitionedDataset(self.loaders, replace(self._runner, staging=staging)).persist()

    def map_collect[U](self, function: Callable[..., U], *others: PartitionedDataset[Any]) -> Iterator[U]:
        return self._runner.run_tasks(self._map_loaders(function, others))

    def shuffle_reduce[U, V](
        self,
        split: Callable[[T], Iterable[V]],
        combine: Callable[[int, Iterator[V]], U],
        partition_count: int,
    ) -> list[U]:
        if not partition_count:
            return []
        with _raise_as_engine_error(OSError), open_staging_area(self._runner.staging.scratch) as staging:
            file_names = list(self.map_collect(partial(_write_shuffle_file, staging, split)))
            task_count = min(partition_count, max(len(self), _MIN_REDUCE_TASKS))
            indices_by_task = [
                range(task_index, partition_count, task_count) for task_index in range(task_count)
            ]
            results_by_task = list(
                self._runner.run_tasks(
                    [
                        partial(_reduce_shuffle_files, staging, file_names, combine, indices)
                        for indices in indices_by_task
                    ]
                )
            )
        return [results_by_task[index % task_count][index // task_count] for index in range(partition_count)]

    def run_worker_group[U](self, function: Callable[[WorkerGroup], U], max_workers: int) -> U:
        return self._runner.run_worker_group(function, max_workers)


@contextmanager
def _raise_as_engine_error(error_type: type[Exception]) -> Iterator[None]:
    try:
        yield
    except InputError, EngineError:
        raise
    except error_type as error:
        raise EngineError(f"The Spark engine failed. {type(error).__name__}: {error}") from error


def _deserialize_result(payload: bytes) -> Any:
    with _raise_as_engine_error(OSError):
        return pickle.loads(payload)()


def _run_task_batches(
    run_task: Callable[[int], bytes], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for task_index in [task_index for batch in batches for task_index in batch[0].to_pylist()]:
        yield pa.record_batch({"task_index": [task_index], "result": [run_task(task_index)]})
    _freeze_libraries()


@cache
def _freeze_libraries() -> None:
    """Exclude all existing objects from garbage collection, once in each worker.

    A worker collects garbage after every task, and traversing the libraries' objects takes longer than most tasks.
    """
    gc.collect()
    gc.freeze()


def _run_task(
    tasks: Sequence[Callable[[], Any]], staging: StagingArea, max_bytes: int, task_index: int
) -> bytes:
    return _run_and_serialize(tasks[task_index], staging, max_bytes)


def _run_group_task(
    function: Callable[[WorkerGroup], Any], secret: bytes, staging: StagingArea, _task_index: int
) -> bytes:
    with join_worker_group(secret) as group:

        def run_member() -> Any:
            result = function(group)
            return None if group.rank else result

        return _run_and_serialize(run_member, staging, MAX_COLLECTED_BYTES)


def _run_and_serialize(task: Callable[[], Any], staging: StagingArea, max_bytes: int) -> bytes:
    """Run `task`, and return a pickled function that returns its result or raises its exception.

    A result of more than `max_bytes` is written to `staging`, and the pickled function loads it from there.
    """
    try:
        result = task()
    except OSError, EOFError, MemoryError, ImportError:
        # These may be specific to this machine, so Spark should retry the task.
        raise
    except Exception as error:
        return pickle.dumps(partial(_raise_error, error))
    payload = pickle.dumps(PartitionedDataset.from_partitions(result).loaders[0])
    return (
        payload
        if len(payload) <= max_bytes
        else pickle.dumps(partial(_load_and_delete, staging, staging.save_object(result)))
    )


def _raise_error(error: Exception) -> None:
    raise error


def _load_and_delete(staging: StagingArea, name: str) -> Any:
    value, (filesystem, path) = staging.load_object(name), staging.scratch.resolve_path(name)
    filesystem.delete_file(path)
    return value


def _write_shuffle_file[T](staging: StagingArea, split: Callable[[T], Iterable[Any]], partition: T) -> str:
    """Write each piece of `partition` as a separately readable record batch of one file, and return its name."""
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    name, stream = staging.create_file()
    with stream, pa.ipc.new_file(stream, _SHUFFLE_SCHEMA, options=options) as file:
        for piece in split(partition):
            file.write_batch(pa.record_batch([[pickle.dumps(piece)]], _SHUFFLE_SCHEMA))
    return name


def _reduce_shuffle_files[U](
    staging: StagingArea,
    file_names: Sequence[str],
    combine: Callable[[int, Iterator[Any]], U],
    partition_indices: range,
) -> list[U]:
    def read_piece(name: str, index: int) -> Any:
        with staging.open_file(name) as file:
            return pickle.loads(pa.ipc.open_file(file).get_batch(index)[0][0].as_buffer())

    return [combine(index, map(partial(read_piece, index=index), file_names)) for index in partition_indices]

"""The Spark training engine, which shuffles a table by user once, into shards that tasks then read directly."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.spark.executors import count_task_slots
from stratagem.engine.spark.partitions import SparkPartitionedDataset, SparkTaskRunner
from stratagem.engine.spark.session import is_cluster
from stratagem.errors import InputError
from stratagem.storage.parquet import list_row_groups
from stratagem.storage.staging import StagingArea
from stratagem.storage.store import TableRef
from stratagem.workflows.experiment.data_outputs import TRAIN, FeaturesOutput
from stratagem.workflows.experiment.model_outputs import TuneOutput
from stratagem.workflows.experiment.shuffle import partition_by_user, read_row_group, write_shard
from stratagem.workflows.experiment.tables import EXAMPLE_COLUMNS
from stratagem.workflows.experiment.training_engine import TrainingEngine, get_scratch_store

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@dataclass(frozen=True)
class SparkTrainingEngine(TrainingEngine):
    """Loads a run's tables as shards in a staging area, for Spark's executors to process."""

    shard_count: int
    """Derived from the table's size, so that no floating-point sum depends on the cluster's size."""
    staging: StagingArea

    def load_table(
        self, ref: TableRef, columns: Sequence[str], split: str | None = None
    ) -> PartitionedDataset[pa.Table]:
        if split == TRAIN:
            staging, shard_names = self._get_training_shards()
        else:
            staging, shard_names = self.staging, self._shuffle_table(self.staging, ref, columns, split)
        return SparkPartitionedDataset(
            [partial(staging.load_object, name) for name in shard_names], self._task_runner
        )

    @cached_property
    def slot_count(self) -> int | None:
        """Counted once by the search, so that its trials, `train` and a replay use worker groups of the same size."""
        with suppress(InputError):
            return self.run.get_output(TuneOutput).slots
        slot_count: int | None = self._compute_once("slots", self._count_slots)
        return slot_count

    def _count_slots(self) -> int | None:
        if not is_cluster(spark := self._session):
            return None
        # Spark rejects a barrier stage under dynamic allocation.
        return (
            1
            if spark.conf.get("spark.dynamicAllocation.enabled", None) == "true"
            else count_task_slots(spark)
        )

    @property
    def _session(self) -> SparkSession:
        return self.run.workspace.require_spark("the model is trained on Spark").session

    @cached_property
    def _task_runner(self) -> SparkTaskRunner:
        return SparkTaskRunner(self._session, self.staging, self.slot_count)

    def _get_training_shards(self) -> tuple[StagingArea, list[str]]:
        features, staging = self.run.get_output(FeaturesOutput), StagingArea(get_scratch_store(self.run))
        columns = [*EXAMPLE_COLUMNS, *features.features]
        return staging, self._compute_once(
            "shards", lambda: self._shuffle_table(staging, features.table, columns, TRAIN)
        )

    def _compute_once(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return the JSON result of `compute`, which only the first of the run's processes to need `name` calls."""
        scratch = get_scratch_store(self.run)
        filesystem, path = scratch.resolve_path(name)
        with self.run.workspace.catalog.acquire_mutex(f"{name} {self.run.id}"):
            # A process that died while computing left no file, or an empty one.
            if not filesystem.get_file_info(path).size:
                result = compute()
                with scratch.create_file(name) as stream:
                    stream.write(json.dumps(result).encode())
            with filesystem.open_input_stream(path) as stream:
                return json.load(stream)

    def _shuffle_table(
        self, staging: StagingArea, ref: TableRef, columns: Sequence[str], split: str | None
    ) -> list[str]:
        """Write the table's rows to `staging` as shards by user, and return the shards' names."""
        store = self.run.workspace.store
        row_groups = [
            partial(read_row_group, store, path, index, columns)
            for path, index in list_row_groups(store.resolve_path(ref.path))
        ]
        source = SparkPartitionedDataset(row_groups, self._task_runner)
        return source.shuffle_reduce(
            partial(partition_by_user, self.shard_count, split),
            partial(write_shard, staging),
            self.shard_count,
        )

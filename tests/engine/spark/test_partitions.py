"""Tests of partitioned data sets and worker groups on Spark's executors."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.spark import partitions as spark_partitions
from stratagem.engine.spark.partitions import SparkPartitionedDataset, SparkTaskRunner
from stratagem.errors import EngineError
from stratagem.models.encoding import EncodedDataset
from stratagem.models.families.lightgbm import distributed as distributed_boosting
from stratagem.models.families.lightgbm.family import LightGbmFamily
from stratagem.spec.model import ModelSpec
from stratagem.storage.staging import StagingArea
from stratagem.storage.store import Store
from tests.cluster import standalone
from tests.models.tables import make_learnable_examples, make_problem, partition_examples
from tests.servers import wait_until


@pytest.fixture
def runner(spark, tmp_path):
    if (os.cpu_count() or 1) < 2:
        pytest.skip("a worker group needs two cores")
    return SparkTaskRunner(spark, StagingArea(Store(str(tmp_path))), slot_count=2)


def test_large_results_are_staged_returned_in_order_and_deleted(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(spark_partitions, "MAX_COLLECTED_BYTES", 3000)
    results = SparkPartitionedDataset(
        PartitionedDataset.from_partitions(500, 2, 400).loaders, runner
    ).map_collect(np.ones)
    assert len(list(tmp_path.iterdir())) == 2
    assert [len(result) for result in results] == [500, 2, 400]
    assert not list(tmp_path.iterdir())


def test_task_exception_keeps_its_type_and_message(runner):
    with pytest.raises(ValueError, match=r"^could not convert string to float: 'x'$"):
        SparkPartitionedDataset(PartitionedDataset.from_partitions("1", "x").loaders, runner).map_reduce(
            float
        )


def test_missing_file_and_too_few_slots_raise_engine_errors(runner, tmp_path, monkeypatch):
    with pytest.raises(EngineError, match="FileNotFoundError"):
        SparkPartitionedDataset(
            PartitionedDataset.from_partitions(tmp_path / "gone").loaders, runner
        ).map_reduce(Path.read_text)
    monkeypatch.setattr(spark_partitions, "SLOT_TIMEOUT_SECONDS", 0)
    with pytest.raises(EngineError, match="by 999 tasks at once, and Spark has slots for only"):
        replace(runner, slot_count=999).run_worker_group(repr, 1000)


def test_worker_group_uses_loopback_stops_listening_and_restarts_after_a_crash(runner, tmp_path):
    def exchange_messages(group):
        if group.rank and not (crash_marker := tmp_path / "died").exists():
            crash_marker.touch()
            os._exit(1)
        # Both members send at once, and more than a socket's buffer holds.
        received = group.all_to_all([bytes([group.rank]) * 20_000_000] * group.size)
        sockets = {
            (socket.laddr.ip, socket.status == "LISTEN") for socket in psutil.Process().net_connections()
        }
        return [message[-1] for message in received], sockets

    assert runner.run_worker_group(exchange_messages, 5) == ([0, 1], {("127.0.0.1", False)})
    assert (tmp_path / "died").exists()


def test_concurrent_worker_groups_train_the_same_trees_as_one_process(runner, monkeypatch):
    monkeypatch.setattr(distributed_boosting, "PARTITIONS_PER_TASK", 1)
    # Distributed training estimates a leaf's row count differently, so `min_data_in_leaf` is disabled.
    rows = make_learnable_examples(4000)
    family = LightGbmFamily(ModelSpec(params={"learning_rate": 0.3, "num_leaves": 4, "min_data_in_leaf": 0}))
    train = EncodedDataset.encode_for_training(partition_examples(rows, 3))
    held_out = EncodedDataset.encode_for_scoring(
        PartitionedDataset.from_partitions(make_learnable_examples(1000, seed=1)), train.transform
    )
    expected, expected_rounds = family.create_fold_evaluator(
        make_problem(), EncodedDataset.encode_for_training(PartitionedDataset.from_partitions(rows)), held_out
    )({})
    distributed = EncodedDataset(train.transform, SparkPartitionedDataset(train.partitions.loaders, runner))

    with ThreadPoolExecutor() as pool:
        trials = list(pool.map(family.create_fold_evaluator(make_problem(), distributed, held_out), [{}] * 3))
    for actual, rounds in trials:
        assert rounds == expected_rounds
        assert_allclose(actual.single_partition.prediction, expected.single_partition.prediction, atol=1e-6)
    assert (
        "[num_machines: 2]" in family.fit(make_problem(), distributed, family.initial_points[0], 5).to_text()
    )


STALLED_TRAINING_SCRIPT = """
import itertools, os, sys, time
from dataclasses import replace
from pathlib import Path
from stratagem.storage.staging import StagingArea
from stratagem.engine.spark.session import get_or_create_session
from stratagem.storage.store import Store
from stratagem.models.families.lightgbm.family import LightGbmFamily
from stratagem.models.encoding import EncodedDataset
from stratagem.engine.spark.partitions import SparkTaskRunner, SparkPartitionedDataset
from stratagem.spec.model import ModelSpec
from tests.models.tables import make_learnable_examples, make_problem, partition_examples

master, python, directory = sys.argv[1:]

class StallingDataset(SparkPartitionedDataset):
    def run_worker_group(self, function, max_workers):
        def run_with_stall(group):
            call_counter = itertools.count()
            def exchange_messages(messages):
                if group.rank and next(call_counter) == 100 and not list(Path(directory).glob("stalled-*")):
                    Path(directory, f"stalled-{os.getpid()}").touch()
                    time.sleep(120)
                return group.all_to_all(messages)
            return function(replace(group, all_to_all=exchange_messages))
        return super().run_worker_group(run_with_stall, max_workers)

spark = get_or_create_session({"spark.master": master, "spark.pyspark.python": python})
runner = SparkTaskRunner(spark, StagingArea(Store(directory)), 2)
train = EncodedDataset.encode_for_training(partition_examples(make_learnable_examples(4000), 8))
family = LightGbmFamily(ModelSpec(params={"num_iterations": 30}))

def train_model(dataset_class):
    dataset = EncodedDataset(train.transform, dataset_class(train.partitions.loaders, runner))
    return family.fit(make_problem(), dataset, family.initial_points[0], None).to_text()

interrupted, uninterrupted = map(train_model, (StallingDataset, SparkPartitionedDataset))
assert interrupted == uninterrupted and "[num_machines: 2]" in uninterrupted
"""


@pytest.mark.slow
def test_executor_killed_during_distributed_training_changes_no_tree(tmp_path):
    with (
        standalone.StandaloneCluster(tmp_path, [*standalone.REQUIRED_LIBRARIES, "lightgbm"]) as spark,
        ThreadPoolExecutor() as pool,
    ):
        arguments = "-c", STALLED_TRAINING_SCRIPT, spark.master, spark.python, tmp_path
        driver = pool.submit(standalone.run_python, *arguments, cwd=Path(__file__).parents[3])
        wait_until(lambda: list(tmp_path.glob("stalled-*")) or (driver.done() and driver.result()))
        (stalled,) = tmp_path.glob("stalled-*")
        assert {
            host for process in spark.processes for host, _ in standalone.get_listening_addresses(process)
        } == {"127.0.0.1"}
        spark.find_executor(psutil.Process(int(stalled.name.removeprefix("stalled-")))).kill()
        driver.result()

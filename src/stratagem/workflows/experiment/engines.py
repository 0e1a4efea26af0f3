"""Chooses and opens a run's training engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil

import pyarrow as pa

from stratagem.spec.tune import TuneSpec
from stratagem.storage.parquet import read_parquet_schema
from stratagem.storage.staging import open_staging_area
from stratagem.storage.store import Store
from stratagem.workflows.experiment.data_outputs import (
    TEST,
    TRAIN,
    FeaturesOutput,
)
from stratagem.workflows.experiment.learning import get_model_family
from stratagem.workflows.experiment.model_outputs import EngineName
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.tables import EXAMPLE_COLUMNS
from stratagem.workflows.experiment.training_engine import TrainingEngine, get_scratch_store

MAX_LOCAL_VALUES = 100_000_000
"""The limit on the values in all local workers. Each takes about 40 bytes, including its copies in the folds."""
VALUES_PER_SHARD = 8_000_000


def choose_engine(run: Run) -> EngineName:
    """Return the engine that the model requests or, for `auto`, the one that suits the data.

    `auto` is `spark` only if the run started on Spark and its data does not fit in the workers' memory.
    The result depends only on the run, never on the machine, so that all of the run's processes agree.
    """
    if (requested_engine := get_model_family(run).engine) != "auto":
        return requested_engine
    if run.pin.engine == "local":
        return "local"
    row_counts, tune = run.get_output(FeaturesOutput).rows, run.experiment.tune
    # A repeatable search must find the same best trial with any number of workers.
    worker_count = TuneSpec().workers if tune.repeatable else tune.workers
    value_count = max(row_counts[TRAIN] * worker_count, row_counts.get(TEST, 0)) * count_values_per_example(
        run
    )
    return "local" if value_count <= MAX_LOCAL_VALUES else "spark"


@contextmanager
def open_training_engine(
    engine_name: EngineName, run: Run, split: str, scratch: Store | None = None
) -> Iterator[TrainingEngine]:
    """Yield an engine whose datasets are valid until the block ends.

    Args:
        engine_name: `local` or `spark`. Under `engine: local`, it is always `local`.
        run: A run whose `features` step has finished.
        split: The split whose examples the engine loads.
        scratch: Where the Spark engine writes its partitions. The default is the run's scratch store.
    """
    # A reused search, or another run's model, may name Spark where it is now ruled out.
    if engine_name == "local" or run.workspace.settings.engine == "local":
        yield TrainingEngine(run, split)
        return
    from stratagem.workflows.experiment.spark_engine import SparkTrainingEngine

    value_count = run.get_output(FeaturesOutput).rows.get(split, 0) * count_values_per_example(run)
    shard_count = max(2, ceil(value_count / VALUES_PER_SHARD))
    with open_staging_area(scratch or get_scratch_store(run)) as staging:
        yield SparkTrainingEngine(run, split, shard_count, staging)


def count_values_per_example(run: Run) -> int:
    """Estimate the number of values per example, after text features are encoded."""
    features = run.get_output(FeaturesOutput)
    schema = read_parquet_schema(run.workspace.store.resolve_path(features.table.path))
    text_feature_count = sum(
        schema.field(name).type in (pa.string(), pa.large_string()) for name in features.features
    )
    return (
        len(EXAMPLE_COLUMNS)
        + len(features.features)
        + text_feature_count * (get_model_family(run).encoded_text_width - 1)
    )

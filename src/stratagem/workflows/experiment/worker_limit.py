"""Runs fewer tuning workers at once on a machine whose memory cannot hold a copy of the examples for each."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from stratagem.engine.local.resources import get_engine_resources
from stratagem.workflows.experiment.data_outputs import TRAIN, FeaturesOutput
from stratagem.workflows.experiment.engines import choose_engine, count_values_per_example
from stratagem.workflows.experiment.run import Run

BYTES_PER_VALUE = 40
"""The memory that a worker needs for each value of the training set, including its copies in the folds."""


def count_concurrent_workers(run: Run) -> int:
    """Return how many of the run's workers fit in this machine's memory at once, and at least 1."""
    worker_count = run.experiment.tune.workers
    if choose_engine(run) == "spark":
        return worker_count
    value_count = run.get_output(FeaturesOutput).rows[TRAIN] * count_values_per_example(run)
    return max(1, min(worker_count, get_engine_resources().memory_bytes // (value_count * BYTES_PER_VALUE)))


@contextmanager
def acquire_worker_slot(run: Run, index: int) -> Iterator[int]:
    """Wait until the worker with this `index` may load the examples, and yield the number of concurrent workers.

    A worker that had to wait usually finds the budget spent, and loads nothing. It takes over if another dies.
    """
    slot_count = count_concurrent_workers(run)
    if slot_count == run.experiment.tune.workers:
        yield slot_count
        return
    with run.workspace.catalog.acquire_mutex(f"tuning slot {socket.gethostname()} {index % slot_count}"):
        yield slot_count

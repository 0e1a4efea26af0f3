"""LightGBM's data-parallel training on a partitioned dataset, by a worker group.

Each worker streams its share of the partitions into bins, which take about one byte per value. All workers use the
same bin boundaries and the same held-out rows, so they grow the same trees and stop at the same round.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import Any, Self

import lightgbm
import numpy as np

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import WorkerGroup
from stratagem.models.encoding import EncodedBlock, EncodedDataset
from stratagem.models.families.lightgbm.c_api import open_network
from stratagem.models.families.lightgbm.training import (
    build_dataset,
    get_categorical_indices,
    train_with_early_stopping,
)
from stratagem.models.runtime.trees import Trees

PARTITIONS_PER_TASK = 4
"""With fewer partitions, a worker would spend more time on communication than on computation."""
BIN_SAMPLE_ROWS = 200_000
"""The approximate size of the sample that determines the bin boundaries. It is LightGBM's default."""
EARLY_STOPPING_ROWS = 500_000
"""The approximate number of held-out rows that early stopping evaluates. The trial's score uses all of them."""


def train_distributed(
    train: EncodedDataset, held_out: EncodedDataset | None, params: dict[str, Any]
) -> Trees:
    """Train one model on all partitions of `train`.

    Args:
        train: The training rows.
        held_out: If given, training stops early on these rows, and the model ends at their best round.
        params: LightGBM's parameters.
    """
    train_source, categorical_indices = _BlockSource.from_encoded(train), get_categorical_indices(train)
    held_out_source = (
        _BlockSource.from_encoded(held_out).limit_rows(EARLY_STOPPING_ROWS) if held_out else None
    )

    def train_on_worker(group: WorkerGroup) -> str:
        reference = build_dataset(
            train_source.limit_rows(BIN_SAMPLE_ROWS).load_all(), categorical_indices, params
        ).construct()
        train_set = train_source.select_for_worker(group).build_dataset(reference)
        held_out_set = held_out_source.build_dataset(reference) if held_out_source else None
        with _join_worker_group(group, params) as worker_params:
            if held_out_set is None:
                return lightgbm.train(worker_params, train_set).model_to_string()
            booster = lightgbm.Booster(worker_params, train_set)
            _, best_round = train_with_early_stopping(booster, held_out_set)
            return booster.model_to_string(best_round)

    max_workers = ceil(len(train_source.partitions) / PARTITIONS_PER_TASK)
    return Trees.from_text(train.partitions.run_worker_group(train_on_worker, max_workers))


@contextmanager
def _join_worker_group(group: WorkerGroup, params: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield this worker's parameters. A booster created in the block sums its histograms over the `group`."""
    params = params | {"num_threads": group.thread_count or params["num_threads"]}
    if group.size == 1:
        yield params
        return
    with open_network(group.rank, group.size, group.all_to_all):
        yield params | {"tree_learner": "data", "num_machines": group.size}


@dataclass(frozen=True)
class _BlockSource:
    """A picklable reference to the non-empty partitions of a dataset. Each is a random sample of the users."""

    partitions: Sequence[tuple[Callable[[], EncodedBlock], int]]
    """The loader and the row count of each partition."""

    @classmethod
    def from_encoded(cls, dataset: EncodedDataset) -> Self:
        partitions = zip(dataset.partitions.loaders, dataset.partition_sizes, strict=True)
        return cls([(loader, row_count) for loader, row_count in partitions if row_count])

    def limit_rows(self, row_count: int) -> Self:
        """Return the fewest leading partitions that have at least `row_count` rows, or else all of them."""
        cumulative_sizes = [*accumulate(size for _, size in self.partitions)]
        return type(self)(self.partitions[: 1 + bisect_left(cumulative_sizes, row_count)])

    def select_for_worker(self, group: WorkerGroup) -> Self:
        return type(self)(self.partitions[group.rank :: group.size])

    def load_all(self) -> EncodedBlock:
        blocks = (loader() for loader, _ in self.partitions)
        return EncodedBlock(*map(np.concatenate, zip(*blocks, strict=True)))

    def build_dataset(self, reference: lightgbm.Dataset) -> lightgbm.Dataset:
        """Bin the rows with the boundaries of `reference`, loading one partition at a time."""
        sequences = [_BlockSequence(*partition) for partition in self.partitions]
        # The labels are known only after their partitions have been read.
        placeholder_label = np.zeros(sum(map(len, sequences)), np.float32)
        dataset = lightgbm.Dataset(
            sequences, placeholder_label, reference=reference, params=reference.params
        ).construct()
        label, weight = map(
            np.concatenate, zip(*(sequence.label_and_weight for sequence in sequences), strict=True)
        )
        return dataset.set_label(label).set_weight(weight)


class _BlockSequence(lightgbm.Sequence):
    """One partition, which LightGBM reads once, in a single batch."""

    def __init__(self, loader: Callable[[], EncodedBlock], row_count: int) -> None:
        self._loader, self.batch_size = loader, row_count
        self.label_and_weight: list[FloatArray] = []

    def __len__(self) -> int:
        return self.batch_size

    def __getitem__(self, index: Any) -> FloatArray:
        matrix, *label_and_weight = self._loader()
        self.label_and_weight = [column.astype(np.float32) for column in label_and_weight]
        return np.asarray(matrix[index])

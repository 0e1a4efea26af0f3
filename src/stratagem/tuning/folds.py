"""Cross-validation folds that follow the split: ordered by time and purged, or grouped by user."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stratagem.arrays import IndexArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.statistics import DistinctSample
from stratagem.errors import InputError
from stratagem.models.examples import Examples

HELD_OUT_FRACTION = 0.6
"""The latest fraction of the eligible times that is held out. Earlier times are used only for training."""
MAX_DISTINCT_TIMES = 100_000
"""With more distinct times, the period boundaries come from a random sample of this size."""


@dataclass(frozen=True)
class Fold:
    """Boolean masks over the rows of one partition."""

    train: NDArray[np.bool_]
    held_out: NDArray[np.bool_]


def make_folds(
    examples: PartitionedDataset[Examples],
    fold_count: int,
    classes: Sequence[Any],
    *,
    ordered: bool,
    seed: int,
) -> PartitionedDataset[list[Fold]]:
    """Return the folds of each partition of `examples`.

    Args:
        examples: The training examples.
        fold_count: The number of folds.
        classes: The label's classes, or an empty sequence for regression.
        ordered: Whether to split by time instead of by user.
        seed: Seed for the assignment of users to folds.

    Raises:
        InputError: There are too few days, users or examples of a class for `fold_count` folds.
    """
    class_counts = (
        examples.map_reduce(lambda partition: partition.count_classes(classes))
        if classes
        else np.zeros(0, np.intp)
    )
    folds = (
        _make_time_folds(examples, fold_count)
        if ordered
        else _make_user_folds(examples, fold_count, class_counts, seed)
    ).persist()
    if classes:
        _check_classes(examples, folds, classes, class_counts)
    return folds


def _make_time_folds(
    examples: PartitionedDataset[Examples], fold_count: int
) -> PartitionedDataset[list[Fold]]:
    """Return folds that each hold out a period, and train on the examples whose labels were known at its start.

    The latest period comes first: it is closest to the final fit, so it is the best one to prune on.
    """
    first_label_time = np.concatenate(
        [*examples.map_collect(lambda partition: np.unique(partition.label_known_at)[:1])]
    ).min()
    eligible_times = examples.map_reduce(
        lambda partition: DistinctSample.from_values(
            partition.time[partition.time >= first_label_time], MAX_DISTINCT_TIMES
        )
    ).values
    if len(eligible_times) < fold_count:
        times = examples.map_reduce(
            lambda partition: DistinctSample.from_values(partition.time, MAX_DISTINCT_TIMES)
        )
        lower_folds_hint = "lower `folds`, " if len(eligible_times) >= 2 else ""
        raise InputError(
            f"too few days for {fold_count} folds. Each is scored on a later day than the labels that it trains "
            f"on, and the training examples have {len(eligible_times)} such days among their {len(times)}"
            f"{' or more' * (len(times) == MAX_DISTINCT_TIMES)}. "
            f"To fix it, {lower_folds_hint}take examples earlier or more often, shorten the horizon, "
            "or split by user."
        )
    periods = np.array_split(
        eligible_times[-max(fold_count, round(HELD_OUT_FRACTION * len(eligible_times))) :], fold_count
    )
    period_starts = np.array([period[0] for period in periods])

    def build_folds(partition: Examples) -> list[Fold]:
        period_index = np.searchsorted(period_starts, partition.time, "right") - 1
        return [
            Fold(partition.label_known_at <= period_starts[index], period_index == index)
            for index in reversed(range(fold_count))
        ]

    return examples.map(build_folds)


class _UserIndex(NamedTuple):
    """The users of one partition."""

    row_user_index: IndexArray
    rarest_class_rank: IndexArray
    """For each user, the rank of their rarest class. The rarest class overall has rank 0."""

    @classmethod
    def from_examples(cls, class_ranks: IndexArray, partition: Examples) -> _UserIndex:
        row_user_index, user_ids = pd.factorize(partition.user, sort=True)
        rarest_class_rank = np.full(len(user_ids), len(class_ranks))
        if len(class_ranks):
            np.minimum.at(rarest_class_rank, row_user_index, class_ranks[partition.label.astype(int)])
        return cls(row_user_index, rarest_class_rank)


def _make_user_folds(
    examples: PartitionedDataset[Examples], fold_count: int, class_counts: IndexArray, seed: int
) -> PartitionedDataset[list[Fold]]:
    """Assign users to folds round-robin, in order of their rarest class, so that classes are spread evenly."""
    class_ranks = class_counts.argsort(kind="stable").argsort()
    users = examples.map(partial(_UserIndex.from_examples, class_ranks)).persist()
    user_counts = np.array(
        [
            *users.map_collect(
                lambda partition: np.bincount(partition.rarest_class_rank, minlength=len(class_ranks) + 1)
            )
        ]
    )
    if user_counts.sum() < fold_count:
        raise InputError(
            f"too few users for {fold_count} folds: the training examples have {user_counts.sum()}. "
            "Lower `folds`, or add examples."
        )
    # The global order is by class, then by partition. For each partition and class, this offset converts a
    # user's position within the partition to their global position.
    offsets = user_counts.T.cumsum().reshape(user_counts.T.shape).T - user_counts.cumsum(axis=1)

    def build_folds(partition: _UserIndex, class_offsets: IndexArray) -> list[Fold]:
        order = np.lexsort(
            (
                np.random.default_rng(seed).permutation(len(partition.rarest_class_rank)),
                partition.rarest_class_rank,
            )
        )
        row_fold = ((order.argsort() + class_offsets[partition.rarest_class_rank]) % fold_count)[
            partition.row_user_index
        ]
        return [Fold(row_fold != index, row_fold == index) for index in range(fold_count)]

    return users.map(build_folds, PartitionedDataset.from_partitions(*offsets))


def _check_classes(
    examples: PartitionedDataset[Examples],
    folds: PartitionedDataset[list[Fold]],
    classes: Sequence[Any],
    class_counts: IndexArray,
) -> None:
    """Raise `InputError` unless both sides of every fold contain at least two classes."""

    def count_fold_classes(partition: Examples, partition_folds: list[Fold]) -> IndexArray:
        fold_labels = [
            [partition.label[fold.train], partition.label[fold.held_out]] for fold in partition_folds
        ]
        return np.array(
            [
                [np.bincount(side.astype(int), minlength=len(classes)) for side in labels]
                for labels in fold_labels
            ]
        )

    fold_class_counts = examples.map(count_fold_classes, folds).map_reduce(np.asarray)
    for fold in fold_class_counts:
        for side, purpose in zip(fold, ("learn from", "be scored on"), strict=True):
            if len(present_classes := np.flatnonzero(side)) > 1:
                continue
            other_example_count = class_counts.sum() - class_counts[present_classes[0]]
            missing_description = f"examples that are not `{classes[int(present_classes[0])]}`"
            if len(classes) == 2:
                missing_description = "negatives" if present_classes[0] else "positives"
            raise InputError(
                f"too few {missing_description} for {len(fold_class_counts)} folds: the training examples have "
                f"{other_example_count:,}, which leaves a fold none to {purpose}. "
                "Lower `folds`, add examples, or widen the label."
            )

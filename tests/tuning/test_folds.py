"""Time-ordered and user-grouped cross-validation folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import InputError
from stratagem.tuning.folds import make_folds
from tests.models.tables import CLASSES, make_examples, partition_examples

BINARY = CLASSES["binary"]


def test_ordered_folds_hold_out_the_latest_periods_after_a_gap():
    day = np.arange(0, 84, 7)
    folds = make_folds(
        PartitionedDataset.from_partitions(make_examples(day, day=day, horizon=14)),
        3,
        [],
        ordered=True,
        seed=0,
    ).single_partition
    assert [(day[fold.train].max(), list(day[fold.held_out])) for fold in folds] == [
        (56, [70, 77]),
        (42, [56, 63]),
        (28, [42, 49]),
    ]


@given(st.lists(st.integers(0, 60), min_size=1, max_size=40), st.integers(1, 20), st.integers(2, 4))
def test_ordered_fold_trains_only_on_labels_known_before_its_period(days, horizon, fold_count):
    day = np.array(days)
    examples = make_examples(day, day=day, horizon=horizon)
    if len({example_day for example_day in days if example_day >= min(days) + horizon}) < fold_count:
        with pytest.raises(InputError, match=f"too few days for {fold_count} folds"):
            make_folds(PartitionedDataset.from_partitions(examples), fold_count, [], ordered=True, seed=0)
        return
    folds = make_folds(
        PartitionedDataset.from_partitions(examples), fold_count, [], ordered=True, seed=0
    ).single_partition
    assert sum(fold.held_out for fold in folds).max() == 1
    for fold in folds:
        assert day[fold.train].max() + horizon <= day[fold.held_out].min()


@given(st.lists(st.integers(0, 9), min_size=3, max_size=40).filter(lambda users: len(set(users)) >= 3))
def test_grouped_folds_hold_each_user_out_once(users):
    examples = make_examples(users, user=users)
    folds = make_folds(
        PartitionedDataset.from_partitions(examples), 3, [], ordered=False, seed=0
    ).single_partition
    assert (sum(fold.held_out for fold in folds) == 1).all()
    for fold in folds:
        assert fold.held_out.any()
        assert not set(examples.user[fold.train]) & set(examples.user[fold.held_out])


@pytest.mark.parametrize("seed", range(5))
def test_three_positives_are_enough_for_three_grouped_folds(seed):
    examples = make_examples(np.arange(300) < 3)
    folds = make_folds(
        PartitionedDataset.from_partitions(examples), 3, BINARY, ordered=False, seed=seed
    ).single_partition
    assert [examples.label[fold.held_out].sum() for fold in folds] == [1, 1, 1]


def test_too_few_positives_are_counted_in_the_message():
    with pytest.raises(InputError, match="too few positives for 3 folds: the training examples have 2,"):
        make_folds(
            PartitionedDataset.from_partitions(make_examples(np.arange(300) < 2)),
            3,
            BINARY,
            ordered=False,
            seed=0,
        )


def test_too_few_users_are_rejected():
    with pytest.raises(InputError, match="too few users for 3 folds"):
        make_folds(
            PartitionedDataset.from_partitions(make_examples([0, 1, 0, 1], user=[1, 1, 2, 2])),
            3,
            BINARY,
            ordered=False,
            seed=0,
        )


def test_rare_positives_in_different_partitions_go_to_different_folds():
    partitions = partition_examples(make_examples(np.arange(300) < 3), 3)
    held_out_counts = partitions.map_collect(
        lambda partition, folds: [
            (partition.label[fold.held_out].sum(), fold.held_out.sum()) for fold in folds
        ],
        make_folds(partitions, 3, BINARY, ordered=False, seed=0),
    )
    assert np.sum([*held_out_counts], axis=0).tolist() == [[1, 100]] * 3


@pytest.mark.parametrize("max_distinct_times", [20, 1000])
def test_ordered_folds_do_not_depend_on_the_partition_count(monkeypatch, max_distinct_times):
    monkeypatch.setattr("stratagem.tuning.folds.MAX_DISTINCT_TIMES", max_distinct_times)
    examples = make_examples(np.arange(200), day=np.arange(200), horizon=10)

    def collect_fold_days(partitions):
        folds = make_folds(partitions, 3, [], ordered=True, seed=0)
        labels = partitions.map_collect(
            lambda partition, partition_folds: [
                partition.label[side] for fold in partition_folds for side in (fold.train, fold.held_out)
            ],
            folds,
        )
        return [sorted(np.concatenate(side)) for side in zip(*labels, strict=True)]

    assert (fold_days := collect_fold_days(partition_examples(examples, 3))) == collect_fold_days(
        PartitionedDataset.from_partitions(examples)
    )
    assert fold_days[5] + fold_days[3] + fold_days[1] == list(range(int(fold_days[5][0]), 200))

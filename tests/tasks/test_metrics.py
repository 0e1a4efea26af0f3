"""Weighted metrics, against scikit-learn and across partitionings."""

from typing import get_args
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import InputError
from stratagem.spec.tune import MetricName
from stratagem.tasks.binary import BinaryTask
from stratagem.tasks.metrics import ScoredRows
from stratagem.tasks.multiclass import MulticlassTask
from stratagem.tasks.registry import TASK_TYPES
from stratagem.tasks.regression import RegressionTask
from tests.models.tables import make_task

ORACLES = {
    "log_loss": oracle.log_loss,
    "auc": oracle.roc_auc_score,
    "average_precision": oracle.average_precision_score,
    "brier": oracle.brier_score_loss,
    "accuracy": lambda label, prediction, **weight: oracle.accuracy_score(
        label, prediction > 0.5 if prediction.ndim == 1 else prediction.argmax(axis=1), **weight
    ),
    "rmse": oracle.root_mean_squared_error,
    "mae": oracle.mean_absolute_error,
    "r2": oracle.r2_score,
}

# Few distinct scores, so that there are ties.
ROW_LISTS = st.lists(
    st.tuples(st.integers(0, 1), st.integers(1, 9), st.integers(1, 5)), min_size=2, max_size=30
)


@given(ROW_LISTS)
def test_weighted_metrics_agree_with_scikit_learn(rows):
    label, tenths, weight = np.array(rows, float).T
    assume(label.min() < label.max())
    for name, metric in (BinaryTask.metrics | RegressionTask.metrics).items():
        expected = ORACLES[name](label, tenths / 10, sample_weight=weight)
        assert metric.compute(
            PartitionedDataset.from_partitions(ScoredRows(label, tenths / 10, weight))
        ) == pytest.approx(expected), name


def test_multiclass_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    label, prediction, weight = rng.integers(3, size=50), rng.dirichlet([1] * 3, 50), rng.random(50)
    for name, metric in MulticlassTask.metrics.items():
        expected = ORACLES[name](label, prediction, sample_weight=weight)
        assert metric.compute(
            PartitionedDataset.from_partitions(ScoredRows(label.astype(float), prediction, weight))
        ) == pytest.approx(expected), name


@given(ROW_LISTS, st.integers(1, 4), st.integers(1, 30))
def test_partitioning_does_not_change_a_metric(rows, partition_count, values_per_range):
    label, tenths, weight = np.array(rows, float).T
    all_rows = ScoredRows(label, tenths / 10, weight)
    partitioned = PartitionedDataset.from_partitions(
        *(
            ScoredRows(*(column[start::partition_count] for column in all_rows))
            for start in range(partition_count)
        )
    )
    with patch("stratagem.engine.sorted_ranges.VALUES_PER_RANGE", values_per_range):
        for name, metric in (BinaryTask.metrics | RegressionTask.metrics).items():
            assert metric.compute(partitioned) == pytest.approx(
                metric.compute(PartitionedDataset.from_partitions(ScoredRows(*all_rows))),
                abs=1e-12,
                nan_ok=True,
            ), name


@pytest.mark.parametrize(
    ("task", "name"), [("binary", "auc"), ("binary", "average_precision"), ("regression", "r2")]
)
@pytest.mark.parametrize("constant_label", [0.0, 1.0])
def test_one_label_value_leaves_a_metric_undefined(task, name, constant_label):
    assert np.isnan(
        make_task(task)
        .get_metric(name)
        .compute(
            PartitionedDataset.from_partitions(
                ScoredRows(np.full(3, constant_label), np.array([0.1, 0.5, 0.7]), np.ones(3))
            )
        )
    )


def test_nan_prediction_makes_every_metric_undefined():
    for metric in BinaryTask.metrics.values():
        assert np.isnan(
            metric.compute(
                PartitionedDataset.from_partitions(
                    ScoredRows(np.array([0.0, 1.0]), np.array([0.2, np.nan]), np.ones(2))
                )
            )
        )


def test_metric_of_another_task_is_rejected():
    with pytest.raises(InputError, match=r"`auc` cannot judge a regression label. Choose from `rmse`"):
        RegressionTask().get_metric("auc")


def test_the_spec_accepts_exactly_the_metrics_that_exist():
    assert {name for task in TASK_TYPES.values() for name in task.metrics} == set(get_args(MetricName))

"""Contract tests that run on every task."""

import pickle
import subprocess
import sys
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest

from stratagem.engine.partitions import PartitionedDataset
from stratagem.spec.model import TaskName
from stratagem.tasks.base import WeightedLabels
from stratagem.tasks.metrics import ScoredRows
from stratagem.tasks.multiclass import MulticlassTask
from stratagem.tasks.registry import TASK_TYPES, create_task

LABELS = {
    "binary": ["yes", "no", "no", "no"],
    "multiclass": ["b", "a", "c", "a"],
    "regression": [2.5, -1.0, 0.0, 7.0],
}
WEIGHT = np.array([1.0, 2.0, 3.0, 1.0])


@pytest.fixture(params=TASK_TYPES)
def task(request):
    return TASK_TYPES[request.param].from_label_values(sorted(set(LABELS[request.param])))


@pytest.fixture
def label(task):
    return task.encode_labels(pa.chunked_array([LABELS[task.name]]))


def compute_score(metric, label, prediction):
    """Return the metric's value, with the sign that makes higher better."""
    rows = ScoredRows(label, prediction, WEIGHT)
    return metric.sign * metric.compute(PartitionedDataset.from_partitions(rows))


def test_spec_accepts_exactly_the_registered_tasks():
    assert set(get_args(TaskName)) == set(TASK_TYPES)


def test_task_is_restored_from_its_stored_fields_and_from_a_pickle(task):
    assert create_task(task.name, list(task.classes)) == pickle.loads(pickle.dumps(task)) == task


def test_encoded_labels_decode_to_the_original_values(task, label):
    decoded = [task.classes[int(index)] for index in label] if task.is_classification else list(label)
    assert (label.dtype, decoded) == (np.float64, LABELS[task.name])


def test_each_output_has_a_target_and_a_prediction_column(task, label):
    assert task.to_target_matrix(label).shape == (len(label), task.output_count)
    assert len(set(task.prediction_columns)) == task.output_count


def test_perfect_predictions_beat_the_baseline_in_every_metric(task, label):
    perfect = task.to_predictions(task.to_target_matrix(label))
    for metric in task.metrics.values():
        baseline = task.compute_baseline(
            metric, PartitionedDataset.from_partitions(WeightedLabels(label, WEIGHT))
        )
        constant = np.repeat(baseline, len(label), axis=0)
        assert constant.shape == perfect.shape
        assert compute_score(metric, label, perfect) > compute_score(metric, label, constant), metric.name


def test_classes_that_differ_only_in_case_get_distinct_prediction_columns():
    assert MulticlassTask(["A", "a", "b"]).prediction_columns == ["score_0_A", "score_1_a", "score_2_b"]


def test_importing_the_tasks_imports_no_heavy_library():
    program = "import sys, stratagem.tasks.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"pyspark", "sklearn", "scipy", "lightgbm"}.isdisjoint(modules)

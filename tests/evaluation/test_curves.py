"""Calibration, ROC and precision-recall curves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from stratagem.engine.partitions import PartitionedDataset
from stratagem.evaluation.curves import CURVE_POINTS, compute_curves
from stratagem.evaluation.predicted import PredictedExamples
from tests.models.tables import make_examples, make_problem


def make_dataset(test, prediction):
    return PartitionedDataset.from_partitions(PredictedExamples.from_examples(test, prediction, {}, {}))


def test_curves_are_weighted_to_the_population():
    test = make_examples([1, 0, 1, 0], sample_weight=[1, 2, 3, 4])
    curves = compute_curves(make_problem(), make_dataset(test, np.array([0.9, 0.9, 0.5, 0.1])))
    points = {curve_type: [curve.x, curve.y] for curve_type, (curve,) in curves.items()}
    assert_allclose(points["calibration"], [[0.1, 0.5, 0.9], [0, 1, 1 / 3]])
    assert_allclose(points["roc"], [[0, 1 / 3, 1 / 3, 1], [0, 1 / 4, 1, 1]])
    assert_allclose(points["precision_recall"], [[1 / 4, 1, 1], [1 / 3, 4 / 6, 4 / 10]])


def test_long_curve_is_downsampled_and_keeps_its_area():
    rng = np.random.default_rng(0)
    score = rng.random(20_000)
    label = rng.random(20_000) < score
    (roc,) = compute_curves(make_problem(), make_dataset(make_examples(label), score))["roc"]
    assert len(roc.x) <= CURVE_POINTS
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(roc_auc_score(label, score), abs=1e-3)


def test_a_class_that_the_test_set_lacks_has_no_roc():
    prediction = np.random.default_rng(0).dirichlet(np.ones(3), 40)
    curves = compute_curves(
        make_problem("multiclass"), make_dataset(make_examples(np.tile([0, 2], 20)), prediction)
    )
    assert [curve.name for curve in curves["roc"]] == ["high", "middle"]


def test_class_of_fewer_than_five_users_has_no_curve():
    prediction = np.random.default_rng(0).dirichlet(np.ones(3), 60)
    label = np.repeat([0, 1, 2], 20)
    test = make_examples(label, user=np.where(label == 1, 100 + np.arange(60) % 4, np.arange(60)))
    assert [
        curve.name
        for curve in compute_curves(make_problem("multiclass"), make_dataset(test, prediction))["roc"]
    ] == [
        "high",
        "middle",
    ]

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from stratagem.datasets.clustering import ClusterModel
from stratagem.errors import InputError
from stratagem.spec.segments import SegmentsSpec


def fit_clusters(rows, **spec):
    return ClusterModel.fit(rows, [False] * rows.shape[1], SegmentsSpec(**spec))


@pytest.fixture
def blobs():
    expected_groups = np.repeat([0, 1, 2], [500, 300, 200])
    return np.array([[0, 0], [8, 0], [4, 8]])[expected_groups] + np.random.default_rng(0).normal(
        size=(1000, 2)
    ), expected_groups


@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_groups_are_numbered_by_size_whatever_the_units(blobs, method):
    rows, expected_groups = blobs
    rows = rows * [1e-6, 1e9]
    assert (fit_clusters(rows, k=3, method=method).predict(rows) == expected_groups).mean() > 0.99


def test_a_mixture_predicts_as_scikit_learn_does_and_finds_elongated_groups_that_kmeans_splits():
    rng, expected_groups = np.random.default_rng(0), np.repeat([0, 1], [600, 400])
    major_axis, minor_axis = rng.normal(size=1000) * 4, rng.normal(size=1000) * 0.4 + 4 * expected_groups
    rows = np.column_stack([major_axis + minor_axis, major_axis - minor_axis])
    clusters = fit_clusters(rows, k=2, method="mixture")
    oracle = GaussianMixture(2)
    oracle.means_, oracle.precisions_cholesky_ = clusters.centroids, clusters.precision_factors
    oracle.weights_ = np.exp(clusters.log_weights)
    assert (clusters.predict(rows) == oracle.predict(clusters.scaler(rows))).all()
    assert adjusted_rand_score(expected_groups, clusters.predict(rows)) > 0.95
    assert adjusted_rand_score(expected_groups, fit_clusters(rows, k=2).predict(rows)) < 0.5


def test_an_outlier_gets_no_group_of_its_own_and_empty_or_constant_columns_are_ignored():
    expected_groups = np.repeat([0, 1], [600, 400])
    rng = np.random.default_rng(0)
    spend = rng.lognormal(0, 0.3, 1000) * np.where(expected_groups, 100, 1)
    spend[-1] = 1e9
    rows = np.column_stack([spend, np.full(1000, np.nan), np.full(1000, 0.1), np.zeros(1000)])
    later_rows = rows + np.array([0, 0, 5, 5])
    assert (fit_clusters(rows, k=2).predict(later_rows) == expected_groups).all()


def test_more_groups_than_distinct_rows_is_rejected():
    with pytest.raises(InputError, match="only 2 different values"):
        fit_clusters(np.array([[1.0], [2.0]] * 10), k=3)

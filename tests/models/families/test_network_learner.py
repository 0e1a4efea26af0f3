"""The network learner, against numerical gradients and scikit-learn."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.families.networks import losses
from stratagem.models.families.networks.learner import NetworkLearner, TrainingBatch


def make_batch(output_count=1, row_count=200):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(row_count, 4))
    signal = inputs @ rng.normal(size=(4, output_count)) + rng.normal(size=(row_count, output_count))
    targets = signal > 0.3 if output_count == 1 else signal == signal.max(axis=1, keepdims=True)
    return TrainingBatch(inputs, targets.astype(float), rng.uniform(0.2, 2, row_count))


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize(
    ("loss", "output_count"),
    [
        (losses.compute_logistic_loss, 1),
        (losses.compute_logistic_loss, 3),
        (losses.compute_squared_hinge_loss, 3),
        (partial(losses.compute_squared_loss, epsilon=0.2), 1),
        (losses.compute_absolute_loss, 1),
    ],
)
def test_gradient_matches_finite_differences(activation, loss, output_count):
    learner, batch = NetworkLearner([4, 5, 3, output_count], loss, activation), make_batch(output_count, 30)
    weights = learner.initialize_weights(0) + 0.1
    numerical_gradient = approx_fprime(
        weights, lambda point: learner.compute_loss_and_gradient(point, batch)[1], 1e-7
    )
    assert_allclose(
        learner.compute_loss_and_gradient(weights, batch)[2:], numerical_gradient, atol=1e-3, rtol=1e-4
    )


def test_partitioning_does_not_change_the_weights():
    learner, full_batch = NetworkLearner([4, 6, 1], losses.compute_logistic_loss, "tanh"), make_batch()
    batches = [TrainingBatch(*(column[start::7] for column in full_batch)) for start in range(7)]
    unpartitioned, partitioned = (
        learner.minimize_loss(dataset, 0.01, 20)
        for dataset in (
            PartitionedDataset.from_partitions([full_batch]),
            PartitionedDataset.from_partitions(batches[:3], [], batches[3:]),
        )
    )
    assert_allclose(unpartitioned, partitioned, atol=1e-8)


@pytest.mark.parametrize(
    ("loss", "create_reference"),
    [
        (losses.compute_logistic_loss, lambda penalty: LogisticRegression(C=1 / penalty, tol=1e-9)),
        (losses.compute_squared_loss, lambda penalty: Ridge(alpha=penalty / 2)),
        # LinearSVC penalises the intercept too, which a large `intercept_scaling` makes negligible.
        (
            losses.compute_squared_hinge_loss,
            lambda penalty: LinearSVC(C=1 / penalty, tol=1e-9, intercept_scaling=100),
        ),
    ],
)
@pytest.mark.parametrize("partition_count", [1, 4])
def test_one_layer_agrees_with_scikit_learn(loss, create_reference, partition_count):
    learner, batch, l2 = NetworkLearner([4, 1], loss), make_batch(), 0.05
    reference = create_reference(l2 * batch.weight.sum()).fit(batch.inputs, batch.targets[:, 0], batch.weight)
    partitions = (
        [TrainingBatch(*(column[start::partition_count] for column in batch))]
        for start in range(partition_count)
    )
    weights = learner.minimize_loss(PartitionedDataset.from_partitions(*partitions), l2, 200)
    assert_allclose(weights, np.append(reference.coef_, reference.intercept_), atol=1e-3)

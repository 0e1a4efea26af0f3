"""The final fit: partitioning, calibration and the privacy of stored models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.families.networks.learner import NetworkLearner, TrainingBatch
from stratagem.models.families.networks.losses import compute_logistic_loss
from stratagem.models.families.registry import create_model_family
from stratagem.models.fitting import fit_model
from stratagem.models.runtime import Model
from stratagem.spec.model import ModelSpec
from tests.models.tables import make_examples, make_learnable_examples, make_problem, partition_examples

PARAMS = {
    "linear": {},
    "svm": {},
    "mlp": {"hidden": [5], "activation": "tanh", "iterations": 10},
    "lightgbm": {"num_iterations": 20, "num_leaves": 6},
}


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("name", PARAMS)
def test_partitioning_does_not_change_predictions(name, task):
    train, rng = make_learnable_examples(1500, task), np.random.default_rng(0)
    train = replace(train, sample_weight=1 + train.label**2, fit_weight=rng.uniform(0.5, 1.5, 1500))
    train.features.loc[0, "visits"] = 500
    family = create_model_family(ModelSpec(kind=name, params=PARAMS[name]))
    unpartitioned, partitioned = (
        fit_model(family, make_problem(task), dataset, {})
        for dataset in (PartitionedDataset.from_partitions(train), partition_examples(train, 3))
    )
    assert [column.type for column in partitioned.transform.columns] == ["number", "whole", "boolean", "text"]
    assert_allclose(partitioned.estimate(train.features), unpartitioned.estimate(train.features), atol=3e-3)


def test_partitioned_linear_model_needs_few_passes_on_collinear_inputs():
    rng, passes = np.random.default_rng(0), []
    inputs = rng.normal(size=(20_000, 10)) @ (np.diag(np.geomspace(0.01, 1, 10)) + 1)
    targets = 1.0 * (inputs[:, 5:6] - inputs[:, 9:] > rng.logistic(size=(20_000, 1)))
    partitions = [[TrainingBatch(inputs[start::5], targets[start::5], np.ones(4000))] for start in range(5)]

    class CountingDataset(PartitionedDataset):
        def map_collect(self, *arguments):
            passes.append(arguments)
            return super().map_collect(*arguments)

    learner, full_batch = (
        NetworkLearner([10, 1], compute_logistic_loss),
        TrainingBatch(inputs, targets, np.ones(20_000)),
    )
    partitioned, unpartitioned = (
        learner.minimize_loss(dataset, 1e-7, 300)
        for dataset in (
            CountingDataset(PartitionedDataset.from_partitions(*partitions).loaders),
            PartitionedDataset.from_partitions([full_batch]),
        )
    )
    assert len(passes) <= 7
    assert (
        learner.compute_loss_and_gradient(partitioned, full_batch)[1]
        <= learner.compute_loss_and_gradient(unpartitioned, full_batch)[1] + 1e-3
    )


def test_fit_converges_if_the_first_partition_lacks_a_rare_class():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(20_000, 5))
    targets = 1.0 * (inputs[:, :1] - 7 > rng.logistic(size=(20_000, 1)))
    targets[:4000] = 0
    learner, full_batch = (
        NetworkLearner([5, 1], compute_logistic_loss),
        TrainingBatch(inputs, targets, np.ones(20_000)),
    )
    partitions = [
        [TrainingBatch(*(column[start : start + 4000] for column in full_batch))]
        for start in range(0, 20_000, 4000)
    ]
    partitioned, unpartitioned = (
        learner.minimize_loss(dataset, 1e-6, 300)
        for dataset in (
            PartitionedDataset.from_partitions(*partitions),
            PartitionedDataset.from_partitions([full_batch]),
        )
    )
    assert_allclose(partitioned, unpartitioned, atol=0.01)


@pytest.mark.parametrize("name", PARAMS)
def test_oversampling_a_hidden_group_does_not_bias_a_regression(name):
    is_abroad = np.arange(2000) % 2
    features = pd.DataFrame({"noise": np.random.default_rng(0).normal(size=2000)})
    train = make_examples(10 + 90.0 * is_abroad, features, sample_weight=9.0 - 8 * is_abroad)
    model = fit_model(
        create_model_family(ModelSpec(kind=name, params=PARAMS[name])),
        make_problem("regression"),
        PartitionedDataset.from_partitions(train),
        {},
    )
    new_rows = pd.DataFrame({"noise": np.random.default_rng(1).normal(size=20_000)})
    assert Model.from_json(model.to_json()).estimate(new_rows).mean() == pytest.approx(19, abs=0.5)


def make_oversampled_examples(task):
    """A tenth of the population is abroad, has a higher label, and is half of the sample. No feature identifies it."""
    rng, is_abroad = np.random.default_rng(0), np.arange(4000) % 2
    rate = np.where(is_abroad, 0.6, 0.11)
    label = rng.random(4000) < rate if task == "binary" else rate + rng.normal(0, 0.1, 4000)
    features = pd.DataFrame(rng.normal(size=(4000, 3)), columns=["a", "b", "c"])
    return make_examples(label, features, sample_weight=9.0 - 8 * is_abroad)


@pytest.mark.parametrize(
    ("task", "name", "params"),
    [
        ("binary", "sklearn.ensemble.RandomForestClassifier", {"n_estimators": 30}),
        (
            "binary",
            "sklearn.ensemble.RandomForestClassifier",
            {"n_estimators": 30, "class_weight": "balanced"},
        ),
        (
            "binary",
            "lightgbm",
            {"num_iterations": 100, "num_leaves": 64, "learning_rate": 0.1, "min_data_in_leaf": 5},
        ),
        ("regression", "sklearn.ensemble.RandomForestRegressor", {"n_estimators": 10}),
    ],
)
def test_overfitted_model_is_calibrated_for_new_rows(task, name, params):
    train = make_oversampled_examples(task)
    model = fit_model(
        create_model_family(ModelSpec(kind=name, params=params)),
        make_problem(task),
        PartitionedDataset.from_partitions(train),
        {},
    )
    new_rows = pd.DataFrame(np.random.default_rng(1).normal(size=(5000, 3)), columns=["a", "b", "c"])
    expected = np.average(train.label, weights=train.sample_weight)
    assert model.estimate(new_rows).mean() == pytest.approx(expected, abs=0.02)


def test_estimator_is_fitted_if_one_user_has_all_positives():
    train = make_examples([1] * 5 + [0] * 45, pd.DataFrame({"a": np.arange(50.0)}), user=np.arange(50) // 5)
    family = create_model_family(ModelSpec(kind="sklearn.linear_model.LogisticRegression"))
    assert fit_model(family, make_problem(), PartitionedDataset.from_partitions(train), {}).estimate(
        train.features
    ).mean() == pytest.approx(0.1)


@pytest.mark.parametrize("name", [*PARAMS, "sklearn.linear_model.LogisticRegression"])
def test_stored_model_contains_no_value_of_a_single_user(name):
    train = make_examples(
        np.arange(600) % 2,
        pd.DataFrame({"email": [f"u{user}@example.com" for user in range(60)] * 10}),
        user=list(range(60)) * 10,
    )
    train.features["phone"] = np.tile(447700900123.0 + 1002 * np.arange(60), 10)
    train.features["salary"] = np.where(train.user == "0", 87654.0, np.nan)
    family = create_model_family(ModelSpec(kind=name, params=PARAMS.get(name, {})))
    stored = (
        fit_model(family, make_problem(), PartitionedDataset.from_partitions(train), {}).to_json().decode()
    )
    for value in ("example.com", "447700900123", f"{train.features['phone'].max():.0f}", "87654"):
        assert value not in stored

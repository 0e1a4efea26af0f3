"""Contract tests that run on every model family."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.encoding import EncodedDataset
from stratagem.models.families.registry import create_model_family
from stratagem.models.fitting import fit_model
from stratagem.models.runtime import Model
from stratagem.spec.model import BUILTIN_MODEL_KINDS, ModelSpec, Range
from stratagem.tasks.metrics import ScoredRows
from tests.models.tables import CLASSES, make_examples, make_learnable_examples, make_problem

ESTIMATORS = {
    "with weights": ("sklearn.linear_model.LogisticRegression", "sklearn.linear_model.Ridge"),
    "with margins": ("sklearn.svm.LinearSVC", "sklearn.svm.LinearSVR"),
}


@pytest.fixture
def task():
    return "binary"


@pytest.fixture(params=[*BUILTIN_MODEL_KINDS, *ESTIMATORS, "list"])
def family(request, task):
    if request.param == "list":
        return create_model_family([ModelSpec(kind="svm"), ModelSpec(kind="lightgbm")])
    names = ESTIMATORS.get(request.param, [request.param] * 2)
    return create_model_family(ModelSpec(kind=names[task == "regression"]))


def get_initial_params(family):
    return family.initial_points[0] if family.initial_points else {}


def fit_with_tuned_rounds(family, train, task="binary"):
    """Fit as a run does: `rounds` has a different unit in each family, so it comes from a fold evaluation."""
    is_held_out = np.arange(len(train)) % 4 == 0
    fold = EncodedDataset.encode_for_training(PartitionedDataset.from_partitions(train[~is_held_out]))
    held_out = EncodedDataset.encode_for_scoring(
        PartitionedDataset.from_partitions(train[is_held_out]), fold.transform
    )
    _, rounds = family.create_fold_evaluator(make_problem(task), fold, held_out)(get_initial_params(family))
    return fit_model(
        family,
        make_problem(task),
        PartitionedDataset.from_partitions(train),
        get_initial_params(family),
        rounds,
    )


@pytest.mark.parametrize(("task", "max_loss"), [("binary", 0.45), ("multiclass", 0.8), ("regression", 1.05)])
def test_family_learns_every_task_and_round_trips_through_json(family, task, max_loss):
    model, test = (
        fit_with_tuned_rounds(family, make_learnable_examples(2000, task), task),
        make_learnable_examples(1000, task, seed=1),
    )
    prediction = model.estimate(test.features)
    assert (
        make_problem(task).metric.compute(
            PartitionedDataset.from_partitions(ScoredRows(test.label, prediction, test.sample_weight))
        )
        < max_loss
    )
    assert_array_equal(Model.from_json(model.to_json()).estimate(test.features), prediction)
    assert_allclose(model.estimate(test.features[5:6]), prediction[5:6])
    assert model.estimate(test.features[:0]).shape == prediction[:0].shape


def test_unseen_and_extreme_values_get_probabilities(family):
    train = make_learnable_examples(300)
    train.features.loc[:1, "visits"] = [np.inf, 1e300]
    frame = pd.DataFrame(
        {"spend": [-np.inf, 1e18, None], "visits": [None, -1, np.inf], "member": None, "country": "Atlantis"}
    )
    assert_allclose(fit_with_tuned_rounds(family, train).estimate(frame), 0.5, atol=0.5)


def test_constant_features_give_the_base_rate(family):
    train = make_examples(np.tile([0, 0, 0, 1], 25), pd.DataFrame({"same": np.ones(100)}))
    # Calibration on out-of-fold predictions has a sampling error.
    tolerance = 0.005 if family.may_bias_predictions(get_initial_params(family)) else 1e-4
    assert_allclose(fit_with_tuned_rounds(family, train).estimate(train.features), 0.25, atol=tolerance)


def test_the_same_seed_gives_the_same_model(family):
    train = make_learnable_examples(300)
    assert_array_equal(*(fit_with_tuned_rounds(family, train).estimate(train.features) for _ in range(2)))


def test_multiclass_predictions_have_one_column_per_class(family):
    train = make_learnable_examples(500, "multiclass")
    predicted = fit_with_tuned_rounds(family, train, "multiclass").predict(train.features[3:9])
    assert list(predicted.columns) == CLASSES["multiclass"]
    assert list(predicted.index) == list(range(3, 9))
    assert_allclose(predicted.sum(axis=1), 1)


@pytest.mark.parametrize("family", BUILTIN_MODEL_KINDS, indirect=True)
def test_both_bounds_of_each_searched_range_give_different_models(family):
    train = EncodedDataset.encode_for_training(
        PartitionedDataset.from_partitions(make_learnable_examples(2000))
    )
    evaluate_params = family.create_fold_evaluator(
        make_problem(),
        train,
        EncodedDataset.encode_for_scoring(
            PartitionedDataset.from_partitions(make_learnable_examples(500, seed=1)), train.transform
        ),
    )
    for name, dimension in family.space.items():
        bounds = (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension
        first, *_, last = (
            evaluate_params({**family.initial_points[0], name: bound})[0].single_partition.prediction
            for bound in bounds
        )
        assert np.abs(first - last).max() > 0.01, name


def test_fit_weights_correct_a_different_sampling_rate_in_each_group(family):
    # Half of each group's sample is positive; in the population, a tenth and four fifths are.
    label, group = np.tile([0, 1], 1000), np.repeat(["a", "b"], 1000)
    weight = 2 * np.select([group == "a"], [np.where(label, 0.1, 0.9)], np.where(label, 0.8, 0.2))
    train = make_examples(
        label, pd.DataFrame({"group": group, "same": group}), sample_weight=weight, fit_weight=weight
    )
    model = fit_model(
        family,
        make_problem(),
        PartitionedDataset.from_partitions(train),
        get_initial_params(family),
        rounds=100,
    )
    assert_allclose(model.estimate(train.features[999:1001]), [0.1, 0.8], atol=0.01)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_oversampling_a_hidden_group_does_not_bias_probabilities(family, task):
    # The two groups fill half of the sample each, but the one with label 1 is a tenth of the population.
    label = np.repeat([0, 1], 500)
    noise = pd.DataFrame({"noise": np.random.default_rng(0).random(1000)})
    model = fit_with_tuned_rounds(
        family, make_examples(label, noise, sample_weight=np.where(label, 1, 9)), task
    )
    prediction = model.estimate(1 - noise)
    assert (prediction if task == "binary" else prediction[:, 1]).mean() == pytest.approx(0.1, abs=0.015)

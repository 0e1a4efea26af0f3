"""The LightGBM family: its parameters, learning rates and early stopping."""

import numpy as np
import pandas as pd
import pytest

from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import InputError
from stratagem.models.encoding import EncodedDataset
from stratagem.models.families.lightgbm.family import LightGbmFamily
from stratagem.spec.model import ModelSpec
from tests.models.tables import make_examples, make_learnable_examples, make_problem

TRAIN = EncodedDataset.encode_for_training(PartitionedDataset.from_partitions(make_learnable_examples(1000)))
HELD_OUT = EncodedDataset.encode_for_scoring(
    PartitionedDataset.from_partitions(make_learnable_examples(300, seed=1)), TRAIN.transform
)


def create_evaluator(**spec_fields):
    return LightGbmFamily(ModelSpec(**spec_fields)).create_fold_evaluator(make_problem(), TRAIN, HELD_OUT)


@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("subsample", (0.3, 1.0)),
        ("min_child_samples", (400, 2)),
        ("max_bin", (3, 255)),
        ("n_estimators", (2, 50)),
        ("eta", (0.02, 0.9)),
        ("max_depth", (1, 8)),
    ],
)
def test_searched_parameter_changes_the_model(name, bounds):
    evaluate_params = create_evaluator(search={name: list(bounds)})
    first, last = (evaluate_params({name: bound})[0].single_partition.prediction for bound in bounds)
    assert np.abs(first - last).max() > 0.01
    # An earlier trial's cached bins do not affect the result.
    assert (create_evaluator()({name: bounds[1]})[0].single_partition.prediction == last).all()


def test_parameter_fixed_under_an_alias_is_not_searched():
    family = LightGbmFamily(ModelSpec(params={"min_child_samples": 7}))
    assert "num_leaves" in family.space
    assert all("min_data_in_leaf" not in params for params in [family.space, *family.initial_points])


@pytest.mark.parametrize(
    ("params", "tree_count", "rate"),
    [
        ({}, 500, 0.02),
        ({"eta": 0.3}, 10, 0.3),
        ({"n_estimators": 7}, 7, 0.1),
        ({"boosting": "dart"}, 100, 0.1),
    ],
)
def test_final_fit_lowers_the_learning_rate_unless_rate_or_rounds_are_fixed(params, tree_count, rate):
    family = LightGbmFamily(ModelSpec(params=params))
    _, rounds = family.create_fold_evaluator(make_problem(), TRAIN, HELD_OUT)({})
    booster = family.fit(make_problem(), TRAIN, {}, rounds and 10).booster
    assert (booster.num_trees(), booster.params["learning_rate"]) == (tree_count, rate)


def test_goss_is_searched_without_bagging():
    family = LightGbmFamily(ModelSpec(params={"data_sample_strategy": "goss"}))
    assert family.create_fold_evaluator(make_problem(), TRAIN, HELD_OUT)(family.initial_points[0])[1] > 1


def test_unknown_reserved_and_duplicate_parameters_are_rejected():
    spec = ModelSpec(params={"num_leafs": 4, "n_jobs": 2, "eta": 0.1}, search={"learning_rate": [0.1, 0.2]})
    with pytest.raises(InputError) as raised:
        LightGbmFamily(spec)
    misspelt, reserved, duplicate = str(raised.value).splitlines()
    assert misspelt.startswith("params.num_leafs: no LightGBM parameter `num_leafs`. Did you mean `num_lea")
    assert reserved.startswith("params.n_jobs: `n_jobs` is set for you")
    assert duplicate.startswith("search.learning_rate: `learning_rate` and `eta` are one parameter")


@pytest.mark.parametrize(
    ("task", "metric"), [("binary", None), ("binary", "auc"), ("multiclass", None), ("regression", "mae")]
)
def test_trial_predictions_equal_those_of_a_fit_with_its_rounds(task, metric):
    train = EncodedDataset.encode_for_training(
        PartitionedDataset.from_partitions(make_learnable_examples(1000, task))
    )
    held_out = EncodedDataset.encode_for_scoring(
        PartitionedDataset.from_partitions(make_learnable_examples(300, task, seed=1)), train.transform
    )
    family, problem = LightGbmFamily(ModelSpec(params={"learning_rate": 0.1})), make_problem(task, metric)
    scored_rows, rounds = family.create_fold_evaluator(problem, train, held_out)({"num_leaves": 6})
    assert 10 < rounds < 300
    assert scored_rows.single_partition.prediction == pytest.approx(
        family.fit(problem, train, {"num_leaves": 6}, rounds)(held_out.partitions.single_partition.matrix)
    )


@pytest.mark.parametrize(("positive_interval", "rate"), [(2, 0.04), (100, 0.02)])
def test_learning_rate_grows_with_row_count_unless_positives_are_rare(positive_interval, rate):
    row_index = np.arange(40_000)
    train = EncodedDataset.encode_for_training(
        PartitionedDataset.from_partitions(
            make_examples(row_index % positive_interval == 0, pd.DataFrame({"row": row_index}))
        )
    )
    assert (
        LightGbmFamily(ModelSpec()).fit(make_problem(), train, {}, 0.1).booster.params["learning_rate"]
        == rate
    )


def test_searched_list_value_is_passed_to_lightgbm_as_a_list():
    constraints = [-1, 0, 0, 0]
    family = LightGbmFamily(ModelSpec(search={"monotone_constraints": [constraints]}))
    (encoded_choice,) = family.space["monotone_constraints"]
    searched = family.create_fold_evaluator(make_problem(), TRAIN, HELD_OUT)(
        {"monotone_constraints": encoded_choice}
    )
    fixed = create_evaluator(params={"monotone_constraints": constraints})({})
    assert (searched[0].single_partition.prediction == fixed[0].single_partition.prediction).all()

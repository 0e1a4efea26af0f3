"""Calibration, which makes a model's mean prediction equal the population's mean label."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from stratagem.arrays import FloatArray, IndexArray
from stratagem.engine.partitions import PartitionedDataset, add_elementwise
from stratagem.models.encoding import EncodedDataset
from stratagem.models.examples import Examples
from stratagem.models.families.base import ModelFamily
from stratagem.models.runtime import Model
from stratagem.models.runtime.model import to_class_probabilities
from stratagem.models.search_space import Params
from stratagem.tasks.base import Task
from stratagem.tasks.problem import Problem


class CalibrationPredictions(NamedTuple):
    """Uncalibrated predictions for the training examples of one partition."""

    label: FloatArray
    prediction: FloatArray
    sample_weight: FloatArray
    fit_weight: FloatArray


def predict_for_calibration(
    model: Model,
    family: ModelFamily,
    problem: Problem,
    examples: PartitionedDataset[Examples],
    params: Params,
    rounds: float | None,
) -> PartitionedDataset[CalibrationPredictions]:
    """Predict the training examples in a way that shows any bias of the fit.

    A flexible model reproduces its own training labels, which hides its bias on new rows. So a fit that may be
    biased is repeated on two folds of users, and each fold is predicted by the other's model. `model`, the
    uncalibrated final fit, is used if the fit has no source of bias, or if a fold has too few rows to train on.
    """
    may_be_biased = family.may_bias_predictions(params) or _is_reweighted(examples)
    if may_be_biased and _can_cross_fit(examples, problem.task):
        # An estimator raises this if it needs more rows than a fold has, as for `n_neighbors`.
        with suppress(ValueError):
            folds = (
                EncodedDataset.encode_for_training(examples.map(partial(_select_fold, fold)))
                for fold in (0, 1)
            )
            fold_models = [
                Model(train.transform, family.fit(problem, train, params, rounds)) for train in folds
            ]
            return examples.map(partial(_predict_out_of_fold, fold_models)).persist()
    return examples.map(
        lambda partition: _to_predictions(partition, model.estimate(partition.features))
    ).persist()


def compute_shift(predictions: PartitionedDataset[CalibrationPredictions]) -> float:
    """Return the offset to add to a regression's predictions.

    It removes the bias from oversampling groups that no feature identifies: the mean error under the sample
    weights, less that under the fit weights.
    """

    def sum_errors(partition: CalibrationPredictions) -> FloatArray:
        weights = np.array([partition.sample_weight, partition.fit_weight])
        return np.array([weights @ (partition.label - partition.prediction), weights.sum(axis=1)])

    errors, weights = predictions.map_reduce(sum_errors)
    population_error, fit_error = errors / weights
    return float(population_error - fit_error)


def compute_odds(predictions: PartitionedDataset[CalibrationPredictions], class_count: int) -> FloatArray:
    """Return a factor for each class that makes its mean probability equal its share of the population.

    Fit weights preserve the oversampling that the stratification rules request. If no feature identifies the
    oversampled groups, that biases every prediction, as does a class weight in `params`. Newton's method on the
    factors' logarithms needs few passes over the rows, and its steps are capped at 1 to limit overshooting.
    """
    odds = np.ones(class_count)
    for _ in range(50):
        sums = predictions.map_reduce(partial(_sum_class_weights, odds), add_elementwise)
        shares, predicted, joint = (weights / sums[0].sum() for weights in sums)
        is_present = shares > 0
        if np.abs(residual := (shares - predicted)[is_present]).max() < 1e-7:
            break
        jacobian = (np.diag(predicted + 1e-9) - joint)[np.ix_(is_present, is_present)]
        step = np.linalg.solve(jacobian, residual)
        odds[is_present] *= np.exp(step / max(1, np.abs(step).max()))
    return odds


def _sum_class_weights(odds: FloatArray, partition: CalibrationPredictions) -> list[FloatArray]:
    """Return each class's weight, its predicted weight, and the predicted weight of each pair of classes."""
    uncalibrated, weight = to_class_probabilities(partition.prediction), partition.sample_weight
    probabilities = uncalibrated * odds / (uncalibrated @ odds)[:, None]
    observed = np.bincount(partition.label.astype(int), weight, len(odds)).astype(np.float64)
    return [observed, weight @ probabilities, (probabilities.T * weight) @ probabilities]


def _is_reweighted(examples: PartitionedDataset[Examples]) -> bool:
    """Return whether `fit_weight` is not proportional to `sample_weight`, by the Cauchy-Schwarz inequality."""

    def sum_products(partition: Examples) -> FloatArray:
        weights = np.array([partition.sample_weight, partition.fit_weight])
        return np.asarray(weights @ weights.T)

    products = examples.map_reduce(sum_products)
    return bool(products[0, 1] ** 2 < products[0, 0] * products[1, 1] * (1 - 1e-9))


def _can_cross_fit(examples: PartitionedDataset[Examples], task: Task) -> bool:
    """Return whether both folds have rows of two classes or, for regression, any rows."""

    def count_rows(partition: Examples) -> FloatArray:
        counts = np.zeros((2, len(task.classes) or 1))
        np.add.at(
            counts,
            (_assign_folds(partition), partition.label.astype(int) if task.is_classification else 0),
            1,
        )
        return counts

    class_count_by_fold = (examples.map_reduce(count_rows) > 0).sum(axis=1)
    return bool(class_count_by_fold.min() >= (2 if task.is_classification else 1))


def _assign_folds(partition: Examples) -> IndexArray:
    # The highest bit, since the Spark engine assigns shards by the lowest bits.
    return np.asarray(pd.util.hash_array(partition.user) >> np.uint64(63), np.intp)


def _select_fold(fold: int, partition: Examples) -> Examples:
    return partition[_assign_folds(partition) == fold]


def _predict_out_of_fold(fold_models: list[Model], partition: Examples) -> CalibrationPredictions:
    folds = [_select_fold(1 - fold, partition) for fold in (0, 1)]
    predictions = [model.estimate(fold.features) for model, fold in zip(fold_models, folds, strict=True)]
    return _to_predictions(Examples.concat(folds), np.concatenate(predictions))


def _to_predictions(partition: Examples, prediction: FloatArray) -> CalibrationPredictions:
    return CalibrationPredictions(partition.label, prediction, partition.sample_weight, partition.fit_weight)

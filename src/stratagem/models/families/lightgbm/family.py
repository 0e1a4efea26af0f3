"""`LightGbmFamily`. Trials use a high learning rate and stop early; the best one is refitted at a low rate."""

import threading
from functools import partial
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.encoding import EncodedDataset
from stratagem.models.families.base import FoldEvaluator, FoldResult, ModelFamily
from stratagem.models.families.lightgbm.distributed import train_distributed
from stratagem.models.families.lightgbm.params import check_param_names, normalize_params
from stratagem.models.families.lightgbm.training import (
    build_dataset,
    get_categorical_indices,
    train_with_early_stopping,
)
from stratagem.models.runtime.trees import Trees
from stratagem.models.search_space import Params, SearchSpace
from stratagem.spec.model import ModelSpec, Range, decode_list_params
from stratagem.tasks.base import Objective
from stratagem.tasks.metrics import ScoredRows
from stratagem.tasks.problem import Problem


class _LearningRateCurve(NamedTuple):
    """The learning rate as a function of the row count. More rows make each tree less noisy and more expensive."""

    minimum: float
    """The rate for up to 10,000 rows."""
    exponent: float
    """The power of the row count that the rate then grows with."""
    maximum: float


_SEARCH_RATE_CURVE = _LearningRateCurve(0.1, 1.0, 0.3)
_FINAL_RATE_CURVE = _LearningRateCurve(0.02, 0.5, 0.1)

DEFAULT_SEARCH_SPACE: SearchSpace = {
    "num_leaves": Range(low=4, high=128, log=True),
    "min_data_in_leaf": Range(low=2, high=400, log=True),
    "feature_fraction": Range(low=0.2, high=1.0),
    "bagging_fraction": Range(low=0.5, high=1.0),
    "lambda_l2": Range(low=0.001, high=100.0, log=True),
    "extra_trees": (False, True),
}
_INITIAL_POINTS = (
    (16, 20, 0.6, 0.9, 1.0, False),
    (8, 100, 0.4, 0.7, 10.0, True),
    (48, 5, 0.8, 1.0, 0.1, False),
)

_CLASS_WEIGHT_PARAMS = {"is_unbalance", "scale_pos_weight", "pos_bagging_fraction", "neg_bagging_fraction"}
_OBJECTIVE_AND_METRIC_NAMES = {
    Objective.BINARY_LOG_LOSS: ("binary", "binary_logloss"),
    Objective.MULTICLASS_LOG_LOSS: ("multiclass", "multi_logloss"),
    Objective.SQUARED_ERROR: ("regression", "l2"),
    Objective.ABSOLUTE_ERROR: ("l1", "l1"),
}
"""LightGBM's names for each objective, and for the metric that measures its loss."""
_EARLY_STOPPING_METRICS = {"auc", "average_precision"}
"""Tuning metrics that LightGBM has under the same name. For any other, early stopping uses the objective's loss."""

_MIN_VALUES_PER_THREAD = 2_000_000
"""With fewer matrix entries, a thread spends more time on synchronisation than on computation."""


class LightGbmFamily(ModelFamily):
    """Gradient-boosted trees.

    Unless the user sets `learning_rate`, the unit of `rounds` is one boosting round at a learning rate of 1.
    """

    encoded_text_width = 1

    def __init__(self, spec: ModelSpec) -> None:
        check_param_names(spec)
        self._fixed_params = normalize_params(spec.params)
        default_space = {
            name: dimension
            for name, dimension in DEFAULT_SEARCH_SPACE.items()
            if name not in self._fixed_params
        }
        if "goss" in (self._fixed_params.get("boosting"), self._fixed_params.get("data_sample_strategy")):
            # GOSS samples rows itself, and rejects bagging.
            default_space.pop("bagging_fraction", None)
        self.space = spec.search or default_space
        if self._fixed_params.get("linear_tree") or "linear_tree" in normalize_params(spec.search):
            self.local_only_reason = "`linear_tree`"
        points = [dict(zip(DEFAULT_SEARCH_SPACE, values, strict=True)) for values in _INITIAL_POINTS]
        self.initial_points = (
            [] if spec.search else [{name: point[name] for name in default_space} for point in points]
        )

    def create_fold_evaluator(
        self, problem: Problem, train: EncodedDataset, held_out: EncodedDataset
    ) -> FoldEvaluator:
        run_trial = (
            partial(_run_distributed_trial, train, held_out)
            if len(train.partitions) > 1
            else _LocalTrainer(train, held_out).run_trial
        )

        def evaluate_params(params: Params) -> FoldResult:
            booster_params = self._build_params(problem, train, params)
            scored_rows, rounds = run_trial(booster_params)
            if rounds is None or self._has_learning_rate(params):
                return scored_rows, rounds
            # The last factor corrects for a trial at a higher rate stopping further short of a slow fit's optimum.
            rate = booster_params["learning_rate"]
            return scored_rows, rounds * rate * (rate / _SEARCH_RATE_CURVE.minimum) ** 0.4

        return evaluate_params

    def fit(self, problem: Problem, train: EncodedDataset, params: Params, rounds: float | None) -> Trees:
        booster_params = self._build_params(problem, train, params)
        if rounds is not None:
            if not self._has_learning_rate(params):
                booster_params["learning_rate"] = _compute_learning_rate(_FINAL_RATE_CURVE, problem, train)
                rounds /= booster_params["learning_rate"]
            booster_params["num_iterations"] = max(1, round(rounds))
        if len(train.partitions) > 1:
            return train_distributed(train, None, booster_params)
        dataset = build_dataset(
            train.partitions.single_partition, get_categorical_indices(train), booster_params
        )
        return Trees(lightgbm.train(booster_params, dataset))

    def may_bias_predictions(self, params: Params) -> bool:
        return not _CLASS_WEIGHT_PARAMS.isdisjoint(self._fixed_params | normalize_params(params))

    def _has_learning_rate(self, params: Params) -> bool:
        return "learning_rate" in self._fixed_params | normalize_params(params)

    def _build_params(self, problem: Problem, train: EncodedDataset, params: Params) -> dict[str, Any]:
        """Return the booster's parameters: the defaults, overridden by the fixed ones and the trial's `params`."""
        objective, loss_metric = _OBJECTIVE_AND_METRIC_NAMES[problem.objective]
        value_count = train.row_count * len(train.transform.columns)
        defaults = {
            "objective": objective,
            "num_class": problem.task.output_count,
            "metric": problem.metric.name if problem.metric.name in _EARLY_STOPPING_METRICS else loss_metric,
            "learning_rate": _SEARCH_RATE_CURVE.minimum,
            # Without this, `bagging_fraction` is ignored.
            "bagging_freq": 1,
            # Otherwise the first trial's `min_data_in_leaf` would decide which features have bins.
            "feature_pre_filter": False,
            "seed": problem.seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": min(problem.thread_count, 1 + value_count // _MIN_VALUES_PER_THREAD),
            "verbosity": -1,
        }
        overrides = self._fixed_params | normalize_params(decode_list_params(params))
        # A fixed number of rounds needs a fixed rate, to mean the same on a fold as on all rows.
        if _should_stop_early(overrides):
            defaults["learning_rate"] = _compute_learning_rate(_SEARCH_RATE_CURVE, problem, train)
        return defaults | overrides


class _LocalTrainer(threading.local):
    """Runs one fold's trials on shared bins. Each thread has its own, since a booster mutates its dataset."""

    def __init__(self, train: EncodedDataset, held_out: EncodedDataset) -> None:
        self._train, self._held_out = train, held_out
        self._binned_datasets: dict[str, tuple[lightgbm.Dataset, lightgbm.Dataset]] = {}

    def run_trial(self, params: dict[str, Any]) -> FoldResult:
        matrix, label, weight = self._held_out.partitions.single_partition
        # The rows are binned again only if a trial changes a dataset parameter, such as `max_bin`.
        cache_key = repr(lightgbm.Dataset(None, params=params).get_params())
        if cache_key not in self._binned_datasets:
            self._binned_datasets.clear()
            train_set = build_dataset(
                self._train.partitions.single_partition, get_categorical_indices(self._train), params
            )
            held_out_set = train_set.create_valid(matrix, label, weight, params=params)
            self._binned_datasets[cache_key] = train_set, held_out_set
        train_set, held_out_set = self._binned_datasets[cache_key]
        if not _should_stop_early(params):
            return self._held_out.predict_with(Trees(lightgbm.train(params, train_set))), None
        prediction, rounds = train_with_early_stopping(lightgbm.Booster(params, train_set), held_out_set)
        return PartitionedDataset.from_partitions(ScoredRows(label, prediction, weight)), rounds


def _run_distributed_trial(
    train: EncodedDataset, held_out: EncodedDataset, params: dict[str, Any]
) -> FoldResult:
    stops_early = _should_stop_early(params)
    trees = train_distributed(train, held_out if stops_early else None, params)
    return held_out.predict_with(trees), trees.booster.current_iteration() if stops_early else None


def _compute_learning_rate(curve: _LearningRateCurve, problem: Problem, train: EncodedDataset) -> float:
    row_count = train.row_count
    if problem.task.is_classification:
        # With imbalanced classes, the rows outside the majority class determine how noisy a tree is.
        row_count = min(row_count, 4 * (row_count - train.majority_class_count))
    return float(
        np.clip(curve.minimum * (row_count / 10_000) ** curve.exponent, curve.minimum, curve.maximum)
    )


def _should_stop_early(params: Params) -> bool:
    # DART rescales its earlier trees, so it cannot be truncated at its best round.
    return "num_iterations" not in params and params.get("boosting") != "dart"

"""The model family of any scikit-learn estimator, which `model.kind` names by its import path."""

import sys
import warnings
from base64 import b64encode
from importlib import import_module
from importlib.metadata import packages_distributions
from typing import Any

import cloudpickle
import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

from stratagem.arrays import FloatArray, IndexArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import InputError, IssueCollector, format_unknown_name
from stratagem.models.encoding import EncodedBlock, EncodedDataset
from stratagem.models.families.base import FoldEvaluator, FoldResult, ModelFamily
from stratagem.models.runtime.pickled import Pickled, predict_with_estimator
from stratagem.models.scaling import fit_scaling
from stratagem.models.search_space import Params
from stratagem.spec.model import ModelSpec, decode_list_params
from stratagem.tasks.base import Task
from stratagem.tasks.metrics import ScoredRows
from stratagem.tasks.problem import Problem


class SklearnFamily(ModelFamily):
    """A scikit-learn estimator on scaled inputs. It has no default search space, and trains in one process."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._estimator_class = spec, _import_estimator_class(spec.kind)
        self.space, self.initial_points = spec.search, []
        self.local_only_reason = f"`{spec.kind}`"
        try:
            default_params = self._estimator_class().get_params(deep=False)
        except TypeError as error:
            raise InputError(f"{error}. Name a subclass whose parameters all have defaults.") from None
        issues = IssueCollector()
        for key, params in (("params", spec.params), ("search", spec.search)):
            for name in params.keys() - default_params.keys():
                issues.add_issue(format_unknown_name("parameter", name, default_params), key, name)
        issues.raise_if_any()
        self._has_random_state = "random_state" in default_params

    def create_fold_evaluator(
        self, problem: Problem, train: EncodedDataset, held_out: EncodedDataset
    ) -> FoldEvaluator:
        scaling, train_block = fit_scaling(train), train.partitions.single_partition
        matrix, label, weight = held_out.partitions.single_partition
        train_inputs, held_out_inputs = scaling(train_block.matrix), scaling(matrix)

        def evaluate_params(params: Params) -> FoldResult:
            estimator = self._fit_estimator(problem, train_inputs, train_block, params)
            prediction = predict_with_estimator(
                estimator, held_out_inputs, _count_probabilities(problem.task)
            )
            return PartitionedDataset.from_partitions(ScoredRows(label, prediction, weight)), None

        return evaluate_params

    def fit(self, problem: Problem, train: EncodedDataset, params: Params, rounds: float | None) -> Pickled:
        scaling, block = fit_scaling(train), train.partitions.single_partition
        estimator = self._fit_estimator(problem, scaling(block.matrix), block, params)
        package = self._estimator_class.__module__.partition(".")[0]
        distributions = [] if package == "sklearn" else packages_distributions().get(package)
        if distributions is None:
            # The user's own module will not be installed where the model is served, so the pickle includes it.
            cloudpickle.register_pickle_by_value(sys.modules[package])
        requirements = list(dict.fromkeys(["scikit-learn", "cloudpickle", *(distributions or [])]))
        pickled = b64encode(cloudpickle.dumps(estimator)).decode()
        return Pickled(scaling, pickled, _count_probabilities(problem.task), requirements)

    def may_bias_predictions(self, params: Params) -> bool:
        # Nothing is known about an arbitrary estimator's loss.
        return True

    def _fit_estimator(
        self, problem: Problem, inputs: FloatArray, train: EncodedBlock, params: Params
    ) -> Any:
        """Fit a new estimator to `inputs`, the scaled form of `train.matrix`."""
        task = problem.task
        seed_params = {"random_state": problem.seed} if self._has_random_state else {}
        estimator = self._estimator_class(**seed_params | self._spec.params | decode_list_params(params))
        if not (is_classifier if task.is_classification else is_regressor)(estimator):
            expected_type = "classifier" if task.is_classification else "regressor"
            raise InputError(
                f"the task is {task.name}, and `{self._spec.kind}` is not a {expected_type}. Name one that is."
            )
        accepts_weights = has_fit_parameter(estimator, "sample_weight")
        label = train.label.astype(int) if task.is_classification else train.label
        if task.is_classification and not hasattr(estimator, "predict_proba"):
            estimator = CalibratedClassifierCV(estimator, cv=3, ensemble=False)
        with warnings.catch_warnings():
            # A trial that does not converge is ranked by its score, like any other.
            warnings.simplefilter("ignore", ConvergenceWarning)
            if accepts_weights:
                return estimator.fit(inputs, label, sample_weight=train.weight)
            row_indices = _resample_by_weight(train.weight, problem.seed)
            return estimator.fit(inputs[row_indices], label[row_indices])


def _import_estimator_class(path: str) -> Any:
    module_name, _, class_name = path.rpartition(".")
    try:
        module = import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"cannot import `{module_name}`: {error}. Install it, or add it to PYTHONPATH."
        ) from None
    if not hasattr(module, class_name):
        class_names = (name for name in vars(module) if name[0].isupper())
        raise InputError(format_unknown_name("estimator", class_name, class_names))
    estimator_class = getattr(module, class_name)
    if not (isinstance(estimator_class, type) and issubclass(estimator_class, BaseEstimator)):
        raise InputError(f"`{path}` is not a scikit-learn estimator. Name a subclass of BaseEstimator.")
    return estimator_class


def _count_probabilities(task: Task) -> int:
    """Return how many probabilities the predictor outputs per row, which is 0 for a regressor."""
    return task.output_count if task.is_classification else 0


def _resample_by_weight(weight: FloatArray, seed: int) -> IndexArray:
    """Return row indices by systematic resampling. If all weights are equal, each row appears exactly once."""
    order = np.random.default_rng(seed).permutation(len(weight))
    cumulative_weight = np.cumsum(weight[order]) / weight.mean()
    return np.sort(order[np.searchsorted(cumulative_weight, np.arange(len(weight)) + 0.5)])

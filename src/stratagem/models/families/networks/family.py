"""`LinearFamily`, `SvmFamily` and `MlpFamily`, which differ only in their layers and their loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from stratagem.arrays import FloatArray
from stratagem.engine.statistics import Moments
from stratagem.errors import IssueCollector, transform_issues
from stratagem.models.encoding import EncodedBlock, EncodedDataset
from stratagem.models.families.base import FoldEvaluator, FoldResult, ModelFamily
from stratagem.models.families.networks import losses
from stratagem.models.families.networks.learner import BatchedDataset, NetworkLearner, TrainingBatch
from stratagem.models.runtime.network import Layer, Network
from stratagem.models.runtime.scaling import Scaling
from stratagem.models.scaling import fit_scaling
from stratagem.models.search_space import Params, SearchSpace
from stratagem.spec.base import OneOrMany, Spec
from stratagem.spec.model import ModelSpec, Range, decode_list_params
from stratagem.spec.validation import validate_spec
from stratagem.tasks.base import Objective
from stratagem.tasks.problem import Problem

EARLY_STOPPING_ROUNDS = 15
"""An MLP's trial stops after this many iterations that do not lower its held-out loss."""

_LOSS_BY_OBJECTIVE: dict[Objective, losses.Loss] = {
    Objective.BINARY_LOG_LOSS: losses.compute_logistic_loss,
    Objective.MULTICLASS_LOG_LOSS: losses.compute_logistic_loss,
    Objective.SQUARED_ERROR: losses.compute_squared_loss,
    Objective.ABSOLUTE_ERROR: losses.compute_absolute_loss,
}

_NonNegativeFloat = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Settings(Spec):
    l2: _NonNegativeFloat = 1e-4
    iterations: int = Field(default=300, ge=1)


class _SvmSettings(_Settings):
    epsilon: _NonNegativeFloat = 0.1


class _MlpSettings(_Settings):
    hidden: OneOrMany[Annotated[int, Field(ge=1, le=4096)]] = Field(default=(64, 32), min_length=1)
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"


@dataclass(frozen=True)
class _PreparedData:
    """Scaled batches for the learner, with the statistics that scaled them."""

    scaling: Scaling
    batches: BatchedDataset
    label_mean: float
    label_scale: float
    """A numeric label is standardised too, so that the effect of `l2` does not depend on its unit."""


class LinearFamily(ModelFamily):
    """Logistic regression or ridge regression."""

    settings_class: ClassVar[type[_Settings]] = _Settings
    dtype: ClassVar[type] = np.float64
    default_space: ClassVar[SearchSpace] = {"l2": Range(low=1e-6, high=1.0, log=True)}
    default_initial_points: ClassVar[list[Params]] = [{"l2": 1e-4}, {"l2": 1e-2}]

    def __init__(self, spec: ModelSpec) -> None:
        _check_settings(self.settings_class, spec)
        self._fixed_params = spec.params
        free_space = {
            name: dimension for name, dimension in self.default_space.items() if name not in spec.params
        }
        self.space = spec.search or free_space
        points = [] if spec.search else self.default_initial_points
        self.initial_points = [{name: point[name] for name in free_space} for point in points]

    def create_fold_evaluator(
        self, problem: Problem, train: EncodedDataset, held_out: EncodedDataset
    ) -> FoldEvaluator:
        data = self._prepare_data(problem, train)

        def evaluate_params(params: Params) -> FoldResult:
            return held_out.predict_with(self._fit_network(problem, data, self._parse_settings(params))), None

        return evaluate_params

    def fit(self, problem: Problem, train: EncodedDataset, params: Params, rounds: float | None) -> Network:
        return self._fit_network(problem, self._prepare_data(problem, train), self._parse_settings(params))

    def _parse_settings(self, params: Params) -> Any:
        return self.settings_class.model_validate(self._fixed_params | decode_list_params(params))

    def _create_learner(self, problem: Problem, data: _PreparedData, settings: Any) -> NetworkLearner:
        layer_sizes = [len(data.scaling.inputs), problem.task.output_count]
        return NetworkLearner(layer_sizes, _LOSS_BY_OBJECTIVE[problem.objective])

    def _fit_network(self, problem: Problem, data: _PreparedData, settings: _Settings) -> Network:
        learner = self._create_learner(problem, data, settings)
        weights = learner.minimize_loss(data.batches, settings.l2, settings.iterations, problem.seed)
        return self._build_network(problem, data, learner, weights)

    def _build_network(
        self, problem: Problem, data: _PreparedData, learner: NetworkLearner, weights: FloatArray
    ) -> Network:
        """Return the predictor for `weights`. Its output layer also undoes the label's standardisation."""
        *hidden_layers, (matrix, biases) = learner.unpack_layers(weights)
        output_layer = matrix * data.label_scale, biases * data.label_scale + data.label_mean
        return Network(
            data.scaling, [*hidden_layers, output_layer], learner.activation, problem.task.is_classification
        )

    def _prepare_data(
        self, problem: Problem, dataset: EncodedDataset, reference: _PreparedData | None = None
    ) -> _PreparedData:
        """Scale and batch `dataset`, with the statistics of `reference` if it is given, and else with its own."""
        task, dtype = problem.task, self.dtype
        if reference:
            scaling, label_mean, label_scale = reference.scaling, reference.label_mean, reference.label_scale
        else:
            label_moments = (
                Moments()
                if task.is_classification
                else dataset.partitions.map_reduce(lambda block: Moments.from_values(block.label))
            )
            scaling, label_mean, label_scale = (
                fit_scaling(dataset),
                label_moments.mean,
                label_moments.std or 1,
            )

        def split_into_batches(block: EncodedBlock) -> list[TrainingBatch]:
            targets = task.to_target_matrix((block.label - label_mean) / label_scale)
            return [
                TrainingBatch(inputs.astype(dtype), targets[row_slice], block.weight[row_slice])
                for row_slice, inputs in scaling.iter_blocks(block.matrix)
            ]

        return _PreparedData(
            scaling, dataset.partitions.map(split_into_batches).persist(), label_mean, label_scale
        )


class SvmFamily(LinearFamily):
    """A linear support vector machine."""

    settings_class = _SvmSettings

    def _create_learner(
        self, problem: Problem, data: _PreparedData, settings: _SvmSettings
    ) -> NetworkLearner:
        loss = (
            losses.compute_squared_hinge_loss
            if problem.task.is_classification
            else partial(losses.compute_squared_loss, epsilon=settings.epsilon)
        )
        return replace(super()._create_learner(problem, data, settings), loss=loss)

    def _build_network(
        self, problem: Problem, data: _PreparedData, learner: NetworkLearner, weights: FloatArray
    ) -> Network:
        network = super()._build_network(problem, data, learner, weights)
        if not problem.task.is_classification:
            return network
        # Platt scaling: a logistic model turns the margins into probabilities. Both are linear, so they merge.
        margins = data.batches.map(
            lambda batches: [
                batch._replace(inputs=learner.compute_outputs(weights, batch.inputs)) for batch in batches
            ]
        )
        platt_learner = NetworkLearner([problem.task.output_count] * 2, losses.compute_logistic_loss)
        with margins.persist_temporarily() as persisted_margins:
            platt_weights = platt_learner.minimize_loss(persisted_margins, 1e-6, 100)
        ((slope, intercept),) = platt_learner.unpack_layers(platt_weights)
        ((matrix, biases),) = network.layers
        merged_layer: Layer = matrix @ slope, biases @ slope + intercept
        return replace(network, layers=[merged_layer])


class MlpFamily(LinearFamily):
    """A multilayer perceptron. Its trials stop early, unless `iterations` is given."""

    settings_class = _MlpSettings
    dtype = np.float32
    default_space: ClassVar[SearchSpace] = {
        "hidden": ("[32]", "[64, 32]", "[100, 70, 50, 20]"),
        "activation": ("relu", "tanh", "sigmoid"),
        "l2": Range(low=1e-6, high=0.03, log=True),
    }
    default_initial_points: ClassVar[list[Params]] = [
        {"hidden": "[64, 32]", "activation": "relu", "l2": 1e-3},
        {"hidden": "[32]", "activation": "tanh", "l2": 1e-4},
    ]

    def create_fold_evaluator(
        self, problem: Problem, train: EncodedDataset, held_out: EncodedDataset
    ) -> FoldEvaluator:
        data = self._prepare_data(problem, train)
        held_out_batches = self._prepare_data(problem, held_out, data).batches

        def evaluate_params(params: Params) -> FoldResult:
            settings = self._parse_settings(params)
            if "iterations" in settings.model_fields_set:
                return held_out.predict_with(self._fit_network(problem, data, settings)), None
            learner = self._create_learner(problem, data, settings)
            early_stopping = _EarlyStopping(
                partial(_compute_held_out_loss, learner, held_out_batches),
                learner.initialize_weights(problem.seed),
            )
            learner.minimize_loss(
                data.batches, settings.l2, settings.iterations, problem.seed, early_stopping
            )
            network = self._build_network(problem, data, learner, early_stopping.best_weights)
            return held_out.predict_with(network), early_stopping.best_iteration

        return evaluate_params

    def fit(self, problem: Problem, train: EncodedDataset, params: Params, rounds: float | None) -> Network:
        iteration_params = {} if rounds is None else {"iterations": max(1, round(rounds))}
        return super().fit(problem, train, iteration_params | dict(params), None)

    def _create_learner(
        self, problem: Problem, data: _PreparedData, settings: _MlpSettings
    ) -> NetworkLearner:
        linear_learner = super()._create_learner(problem, data, settings)
        input_size, output_size = linear_learner.layer_sizes
        return NetworkLearner(
            [input_size, *settings.hidden, output_size], linear_learner.loss, settings.activation
        )


@dataclass
class _EarlyStopping:
    """A `should_stop` callback that records the iteration with the lowest held-out loss."""

    compute_loss: Callable[[FloatArray], float]
    best_weights: FloatArray
    best_loss: float = np.inf
    best_iteration: int = 1
    iteration_count: int = 0

    def __call__(self, weights: FloatArray) -> bool:
        self.iteration_count += 1
        if (loss := self.compute_loss(weights)) < self.best_loss:
            self.best_weights, self.best_loss = weights.copy(), loss
            self.best_iteration = self.iteration_count
        return self.iteration_count - self.best_iteration >= EARLY_STOPPING_ROUNDS


def _compute_held_out_loss(learner: NetworkLearner, dataset: BatchedDataset, weights: FloatArray) -> float:
    def compute_batch_loss(batch: TrainingBatch) -> float:
        row_losses, _ = learner.loss(learner.compute_outputs(weights, batch.inputs), batch.targets)
        return float(batch.weight @ row_losses)

    return dataset.map_reduce(lambda batches: sum(map(compute_batch_loss, batches), 0.0))


def _check_settings(settings_class: type[_Settings], spec: ModelSpec) -> None:
    """Validate the fixed parameters, every searched choice and both ends of every searched range."""
    issues = IssueCollector()
    with issues.collect_issues("params"):
        validate_spec(settings_class, spec.params)
    for name, dimension in spec.search.items():
        for value in (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension:
            with (
                issues.collect_issues("search"),
                transform_issues(lambda issue: replace(issue, key=issue.key[:1])),
            ):
                validate_spec(settings_class, decode_list_params({name: value}))
    issues.raise_if_any()

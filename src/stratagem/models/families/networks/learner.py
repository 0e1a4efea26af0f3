"""The learner of linear models, SVMs and MLPs: L-BFGS on a loss that is summed over partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset, add_elementwise
from stratagem.models.families.networks.lbfgs import run_lbfgs, run_preconditioned_lbfgs
from stratagem.models.families.networks.losses import Loss
from stratagem.models.runtime.network import Layer, run_forward_pass

_ACTIVATION_DERIVATIVES: dict[str, Callable[[FloatArray], np.ndarray]] = {
    "relu": lambda output: output > 0,
    "tanh": lambda output: 1 - output**2,
    "sigmoid": lambda output: output * (1 - output),
}
"""The derivative of each activation, as a function of its output."""
_INITIALIZATION_GAINS = {"relu": 2**0.5, "tanh": 1.0, "sigmoid": 4.0}
"""Factors on the initial weights that preserve the variance of the activations from layer to layer."""

_WARM_START_VALUES = 2_000_000
"""A one-layer model on several partitions is first fitted in this process, to about this many input values."""
_MAX_HESSIAN_ENTRIES = 2_000_000
"""A larger Hessian is not used for preconditioning."""


class TrainingBatch(NamedTuple):
    """Consecutive rows of one partition."""

    inputs: FloatArray
    """The scaled features. Their dtype sets the precision of the forward and backward passes."""
    targets: FloatArray
    weight: FloatArray


type BatchedDataset = PartitionedDataset[list[TrainingBatch]]


@dataclass(frozen=True)
class NetworkLearner:
    """A network's architecture and loss. Its weights are one flat vector, to be sent, summed and optimised."""

    layer_sizes: Sequence[int]
    """The widths of the input, of each hidden layer and of the output."""
    loss: Loss
    activation: str = "relu"

    def unpack_layers(self, weights: FloatArray) -> list[Layer]:
        """Return each layer's matrix and biases, as views of `weights`."""
        layers, start = [], 0
        for input_size, output_size in pairwise(self.layer_sizes):
            end = start + (input_size + 1) * output_size
            block = weights[start:end].reshape(-1, output_size)
            layers.append((block[:-1], block[-1]))
            start = end
        return layers

    def initialize_weights(self, seed: int) -> FloatArray:
        """Return zeros for a single layer, and otherwise Glorot-initialised matrices with zero biases."""
        weights = np.zeros(
            sum((input_size + 1) * output_size for input_size, output_size in pairwise(self.layer_sizes))
        )
        if len(self.layer_sizes) > 2:
            rng = np.random.default_rng(seed)
            for matrix, _ in self.unpack_layers(weights):
                std = _INITIALIZATION_GAINS[self.activation] * (2 / sum(matrix.shape)) ** 0.5
                matrix[:] = rng.normal(scale=std, size=matrix.shape)
        return weights

    def compute_outputs(self, weights: FloatArray, inputs: FloatArray) -> FloatArray:
        """Return the last layer's outputs, before any sigmoid or softmax."""
        return run_forward_pass(self.unpack_layers(weights.astype(inputs.dtype)), self.activation, inputs)[-1]

    def compute_loss_and_gradient(self, weights: FloatArray, batch: TrainingBatch) -> FloatArray:
        """Return one vector that adds up over batches: the total row weight, the weighted loss, then its gradient."""
        layers = self.unpack_layers(weights.astype(batch.inputs.dtype))
        *layer_inputs, outputs = run_forward_pass(layers, self.activation, batch.inputs)
        losses, delta = self.loss(outputs.astype(np.float64), batch.targets)
        delta = (delta * batch.weight[:, None]).astype(outputs.dtype)
        sums = np.empty(2 + len(weights))
        sums[:2] = batch.weight.sum(), batch.weight @ losses
        for depth, (matrix_gradient, bias_gradient) in reversed(
            list(enumerate(self.unpack_layers(sums[2:])))
        ):
            matrix_gradient[:], bias_gradient[:] = layer_inputs[depth].T @ delta, delta.sum(axis=0)
            if depth:
                delta = delta @ layers[depth][0].T
                delta *= _ACTIVATION_DERIVATIVES[self.activation](layer_inputs[depth])
        return sums

    def minimize_loss(
        self,
        dataset: BatchedDataset,
        l2: float,
        max_iterations: int,
        seed: int = 0,
        should_stop: Callable[[FloatArray], bool] | None = None,
    ) -> FloatArray:
        """Return the weights that minimise the weighted mean loss plus the L2 penalty.

        Args:
            dataset: The training rows.
            l2: The penalty is `l2 / 2` times the sum of the squared weights, without the biases.
            max_iterations: The iteration limit of L-BFGS.
            seed: The seed of the initial weights.
            should_stop: Called with the weights after each iteration; training ends if it returns True. It is
                not called for a single layer on several partitions.
        """
        initial_weights = self.initialize_weights(seed)
        penalty = np.zeros_like(initial_weights)
        for matrix, _ in self.unpack_layers(penalty):
            matrix[:] = l2

        def compute_objective(weights: FloatArray) -> tuple[float, FloatArray]:
            sums = dataset.map_reduce(partial(self._sum_loss_and_gradient, weights))
            penalty_gradient = penalty * weights
            return sums[1] / sums[0] + penalty_gradient @ weights / 2, sums[2:] / sums[0] + penalty_gradient

        if len(dataset) == 1 or len(self.layer_sizes) > 2:
            return run_lbfgs(compute_objective, initial_weights, max_iterations, 1e-6, should_stop)
        # Each iteration is a pass over all partitions. For a convex loss, a warm start and preconditioning save most.
        sample = next(dataset.select_first_partition().map_collect(_select_warm_start_batches))
        # On a sample that lacks a class, the warm start would end where the loss has no curvature.
        if sample and np.ptp(np.vstack([batch.targets for batch in sample]), axis=0).all():
            min_l2 = 1 / sum(len(batch.weight) for batch in sample)
            initial_weights = self.minimize_loss(
                PartitionedDataset.from_partitions(sample), max(l2, min_l2), max_iterations
            )
        if len(initial_weights) * self.layer_sizes[0] > _MAX_HESSIAN_ENTRIES:
            return run_lbfgs(compute_objective, initial_weights, max_iterations, 1e-6)
        total_weight, hessian = dataset.map_reduce(
            partial(self._compute_hessian, initial_weights), add_elementwise
        )
        ridge = np.diag(penalty[:: self.layer_sizes[-1]] + 1e-8)
        return run_preconditioned_lbfgs(
            compute_objective, initial_weights, max_iterations, hessian / total_weight + ridge
        )

    def _sum_loss_and_gradient(self, weights: FloatArray, batches: Sequence[TrainingBatch]) -> FloatArray:
        return sum(
            (self.compute_loss_and_gradient(weights, batch) for batch in batches), np.zeros(2 + len(weights))
        )

    def _compute_hessian(self, weights: FloatArray, batches: Sequence[TrainingBatch]) -> list[Any]:
        """Return the total row weight, and the Hessian's diagonal block for each output of a one-layer model."""
        input_size, output_size = self.layer_sizes
        hessian = np.zeros((output_size, input_size + 1, input_size + 1))
        for batch in batches:
            outputs = self.compute_outputs(weights, batch.inputs)
            design_matrix = np.c_[batch.inputs, np.ones(len(batch.weight))]
            # The loss's second derivative in each output is a central difference of its gradient.
            for output_index, step in enumerate(0.05 * np.eye(output_size)):
                upper, lower = (
                    self.loss(outputs + sign * step, batch.targets)[1][:, output_index] for sign in (1, -1)
                )
                scaled = design_matrix * np.sqrt(batch.weight * np.maximum(upper - lower, 0) / 0.1)[:, None]
                hessian[output_index] += scaled.T @ scaled
        return [sum(batch.weight.sum() for batch in batches), hessian]


def _select_warm_start_batches(batches: Sequence[TrainingBatch]) -> list[TrainingBatch]:
    return list(batches[: 1 + _WARM_START_VALUES // batches[0].inputs.size]) if batches else []

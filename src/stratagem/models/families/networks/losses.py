"""Loss functions of the network learner, with their gradients."""

from collections.abc import Callable

import numpy as np

from stratagem.arrays import FloatArray
from stratagem.models.runtime.network import to_probabilities

type Loss = Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]
"""Maps outputs and targets, both of shape `(rows, outputs)`, to each row's loss and its gradient in the outputs.

A target is a number or, for classification, 1 for the row's class and 0 for any other."""

_ABSOLUTE_LOSS_SMOOTHING = 0.01


def compute_logistic_loss(outputs: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the cross-entropy of a sigmoid for one output, and of a softmax for several."""
    log_normalizer = (
        np.logaddexp(0, outputs[:, 0]) if outputs.shape[1] == 1 else np.logaddexp.reduce(outputs, axis=1)
    )
    return log_normalizer - (outputs * targets).sum(axis=1), to_probabilities(outputs) - targets


def compute_squared_hinge_loss(outputs: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the one-vs-rest hinge loss, squared because L-BFGS needs a continuous gradient."""
    sign = 2 * targets - 1
    slack = np.maximum(1 - sign * outputs, 0)
    return (slack**2).sum(axis=1), -2 * sign * slack


def compute_squared_loss(
    outputs: FloatArray, targets: FloatArray, epsilon: float = 0.0
) -> tuple[FloatArray, FloatArray]:
    """Return the square of the amount by which the absolute error exceeds `epsilon`."""
    error = outputs - targets
    excess = error - np.clip(error, -epsilon, epsilon)
    return excess[:, 0] ** 2, 2 * excess


def compute_absolute_loss(outputs: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the absolute error, smoothed so that it is differentiable at 0."""
    error = outputs - targets
    magnitude = np.hypot(error, _ABSOLUTE_LOSS_SMOOTHING)
    return magnitude[:, 0], error / magnitude

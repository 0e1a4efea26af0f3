"""L-BFGS minimisation, plain and preconditioned."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stratagem.arrays import FloatArray

type ObjectiveFunction = Callable[[FloatArray], tuple[float, FloatArray]]
"""Maps a point to the value and the gradient there."""


def run_lbfgs(
    objective: ObjectiveFunction,
    initial_point: FloatArray,
    max_iterations: int,
    gradient_tolerance: float,
    should_stop: Callable[[FloatArray], bool] | None = None,
) -> FloatArray:
    """Return the point that minimises `objective`.

    Args:
        objective: The function to minimise.
        initial_point: Where the search starts.
        max_iterations: The iteration limit.
        gradient_tolerance: The search ends when no component of the gradient exceeds this.
        should_stop: Called with the point after each iteration. The search ends if it returns True.
    """
    # Imported here, because executors only compute sums and do not need SciPy.
    from scipy.optimize import minimize

    def check_stop(intermediate_result: Any) -> None:
        if should_stop and should_stop(intermediate_result.x):
            raise StopIteration

    options = {"maxiter": max_iterations, "maxfun": 20 * max_iterations, "gtol": gradient_tolerance}
    result = minimize(
        objective, initial_point, jac=True, method="L-BFGS-B", callback=check_stop, options=options
    )
    return np.asarray(result.x)


def run_preconditioned_lbfgs(
    objective: ObjectiveFunction, initial_point: FloatArray, max_iterations: int, hessian: FloatArray
) -> FloatArray:
    """Run L-BFGS in coordinates where `hessian` is the identity, and the first step, of length 1, is Newton's.

    Args:
        objective: The function to minimise.
        initial_point: A flattened matrix with one column per output.
        max_iterations: The iteration limit.
        hessian: The Hessian's diagonal block for each output, at `initial_point`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    basis = eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-8))[:, None, :]

    def whiten_gradient(gradient: FloatArray) -> FloatArray:
        return np.asarray(np.einsum("oia,io->oa", basis, gradient.reshape(-1, len(basis))).ravel())

    def to_original_coordinates(point: FloatArray) -> FloatArray:
        offset = np.einsum("oia,oa->io", basis, point.reshape(len(basis), -1)).ravel()
        return np.asarray(initial_point + step_length * offset)

    def compute_whitened_objective(point: FloatArray) -> tuple[float, FloatArray]:
        loss, gradient = objective(to_original_coordinates(point)) if point.any() else initial_result
        return loss / step_length**2, whiten_gradient(gradient) / step_length

    initial_result = objective(initial_point)
    step_length = float(np.linalg.norm(whiten_gradient(initial_result[1]))) or 1.0
    return to_original_coordinates(
        run_lbfgs(
            compute_whitened_objective, np.zeros_like(initial_point), max_iterations, 1e-5 / step_length
        )
    )

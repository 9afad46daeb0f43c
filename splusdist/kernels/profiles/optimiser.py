"""Bounded least squares by the Levenberg-Marquardt method, on normal equations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from splusdist.kernels.jit import Vector, kernel

_INITIAL_DAMPING, _MAX_DAMPING, _DAMPING_FACTOR = 1e-3, 1e5, 10
_FIXED_PARAMETER_DAMPING = 1e30
_MIN_CURVATURE = 1e-30  # of a parameter that has no effect on the model


class Solution[T](NamedTuple):
    """The best parameters that `minimise_chi2` found, with their evaluation."""

    parameters: Vector
    normal_matrix: Vector
    extra: T
    is_converged: bool


def minimise_chi2[T](
    evaluate: Callable[[Vector], tuple[Vector, T]],
    initial_parameters: Vector,
    bounds: Vector,
    max_steps: Vector,
    tolerance: float,
    max_iterations: int,
) -> Solution[T]:
    """Minimise χ² within `bounds`.

    Parameters
    ----------
    evaluate
        Returns JᵀWJ and any other result. The first columns of J are the parameters', and its
        last holds the residuals.
    bounds
        (2, parameter) lower and upper limits. Equal limits fix a parameter.
    max_steps
        (parameter,) limits on the change in one iteration.
    tolerance
        The fit has converged if the next step would lower χ² by less than this fraction.
    """
    parameters, damping = np.clip(initial_parameters, *bounds), _INITIAL_DAMPING
    normal_matrix, extra = evaluate(parameters)
    for _ in range(max_iterations):
        chi2 = normal_matrix[-1, -1]
        trial, decrease = compute_step(normal_matrix, parameters, bounds, max_steps, damping)
        if decrease < tolerance * chi2 or damping > _MAX_DAMPING:
            return Solution(parameters, normal_matrix, extra, True)
        trial_matrix, trial_extra = evaluate(trial)
        if trial_matrix[-1, -1] < chi2:
            parameters, normal_matrix, extra = trial, trial_matrix, trial_extra
            damping /= _DAMPING_FACTOR
        else:
            damping = max(_DAMPING_FACTOR * damping, _INITIAL_DAMPING)
    return Solution(parameters, normal_matrix, extra, False)


@kernel
def solve_linear_system(matrix: Vector, rhs: Vector) -> Vector:
    """Solve in place by Gauss-Jordan elimination. A positive definite `matrix` needs no pivoting.

    The call overhead of np.linalg.solve exceeds this function's run time, and it takes seconds to
    compile.
    """
    size = matrix.shape[0]
    for k in range(size):
        for j in range(size):
            factor = 0.0 if j == k else matrix[j, k] / matrix[k, k]
            for i in range(rhs.shape[1]):
                rhs[j, i] -= factor * rhs[k, i]
            for i in range(size):
                matrix[j, i] -= factor * matrix[k, i]
    for j in range(size):
        for i in range(rhs.shape[1]):
            rhs[j, i] /= matrix[j, j]
    return rhs


@kernel
def compute_step(
    normal_matrix: Vector, parameters: Vector, bounds: Vector, max_steps: Vector, damping: float
) -> tuple[Vector, float]:
    """Return the next trial parameters, and the predicted decrease of χ²."""
    size = parameters.size
    matrix, rhs = np.empty((size, size)), np.empty((size, 1))
    for j in range(size):
        descent = normal_matrix[j, -1]
        is_fixed = (
            bounds[0, j] == bounds[1, j]
            or (parameters[j] <= bounds[0, j] and descent < 0)
            or (parameters[j] >= bounds[1, j] and descent > 0)
        )
        for i in range(size):
            matrix[j, i] = normal_matrix[j, i]
        matrix[j, j] += _MIN_CURVATURE
        matrix[j, j] *= _FIXED_PARAMETER_DAMPING if is_fixed else 1 + damping
        rhs[j, 0] = descent
    step, trial, decrease, divisor = solve_linear_system(matrix, rhs), np.empty(size), 0.0, 1.0
    for j in range(size):
        divisor = max(divisor, abs(step[j, 0]) / max_steps[j])
    for j in range(size):
        decrease += step[j, 0] * normal_matrix[j, -1]
        trial[j] = parameters[j] + step[j, 0] / divisor
        is_number = trial[j] == trial[j]  # False for NaN
        trial[j] = min(max(trial[j], bounds[0, j]), bounds[1, j]) if is_number else parameters[j]
    return trial, decrease

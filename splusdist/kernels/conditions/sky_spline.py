"""A tensor-product cubic B-spline with a thin-plate penalty (Eilers & Marx 2003)."""

import math

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded

from splusdist.kernels.jit import Image, Vector, f32, kernel

CELLS_PER_KNOT = 6
ORDER = 4  # the number of basis functions that overlap a point, along one axis
# These define the coefficients that neither the data nor the penalty constrain.
_RIDGE, _RELATIVE_RIDGE = 1e-9, 1e-13


def compute_basis(positions: Vector, coefficient_count: int) -> Vector:
    """Return the (position, coefficient) values of one axis's basis at `positions`, in knots."""
    first_indices, values = _compute_local_basis(positions, coefficient_count)
    basis = np.zeros((positions.size, coefficient_count))
    np.put_along_axis(basis, first_indices[:, None] + np.arange(ORDER), values, axis=1)
    return basis


class SplineFitter:
    """Fits splines to a grid of `grid_shape` square cells."""

    def __init__(self, grid_shape: tuple[int, ...]) -> None:
        counts = [math.ceil(size / CELLS_PER_KNOT) + ORDER - 1 for size in grid_shape]
        self.coefficient_shape = ny, nx = counts[0], counts[1]
        self._y_basis, self._x_basis = (
            compute_basis((np.arange(size) + 0.5) / CELLS_PER_KNOT, count)
            for size, count in zip(grid_shape, counts, strict=True)
        )
        self._penalty = _build_penalty(ny, nx)

    def evaluate(self, coefficients: Vector) -> Vector:
        """Return the spline at the centre of each cell."""
        return self._y_basis @ coefficients @ self._x_basis.T

    def fit(self, values: Vector, weights: Vector, smoothing_cells: float) -> Vector:
        """Return the (y, x) coefficients of the weighted fit to finite `values`.

        Where the weights are 1, a wave of length 2π `smoothing_cells` is attenuated by half.
        """
        # Without its mean, a large offset neither loses precision nor is biased by the ridge.
        mean = (weights * values).sum() / weights.sum()
        strength = smoothing_cells**4 / CELLS_PER_KNOT**2
        matrix = strength * self._penalty
        self._add_data_terms(weights, matrix)
        matrix[0] += max(_RIDGE, _RELATIVE_RIDGE * strength)
        vector = self._y_basis.T @ (weights * (values - mean)) @ self._x_basis
        solution = solveh_banded(matrix, vector.ravel(), lower=True, check_finite=False)
        return solution.reshape(self.coefficient_shape) + mean

    def _add_data_terms(self, weights: Vector, matrix: Vector) -> None:
        """Add BᵀWB to the lower-banded `matrix`, one diagonal at a time."""
        ny, nx = self.coefficient_shape
        y_basis, x_basis = self._y_basis, self._x_basis
        for dx in range(ORDER):
            row_sums = weights @ (x_basis[:, : nx - dx] * x_basis[:, dx:])
            for dy in range(ORDER):
                products = (y_basis[:, : ny - dy] * y_basis[:, dy:]).T @ row_sums
                matrix[dy * nx + dx].reshape(ny, nx)[: ny - dy, : nx - dx] += products
                if dx and dy:
                    matrix[dy * nx - dx].reshape(ny, nx)[: ny - dy, dx:] += products


def _build_penalty(ny: int, nx: int) -> Vector:
    """Return the lower-banded matrix of Σ (c_xx² + 2 c_xy² + c_yy²) over the coefficients c."""

    def build_gram_matrix(size: int, order: int) -> sparse.csr_array:
        differences = np.diff(np.eye(size), order, axis=0)
        return sparse.csr_array(differences.T @ differences)

    penalty = sum(
        factor * sparse.kron(build_gram_matrix(ny, order), build_gram_matrix(nx, 2 - order), "csr")
        for order, factor in enumerate((1, 2, 1))
    )
    entries = sparse.tril(penalty).tocoo()
    banded = np.zeros(((ORDER - 1) * (nx + 1) + 1, ny * nx))
    banded[entries.row - entries.col, entries.col] = entries.data
    return banded


@kernel
def _compute_local_basis(positions: Vector, coefficient_count: int) -> tuple[np.ndarray, Vector]:
    """Return each position's first coefficient index, and its four basis values."""
    first_indices, values = np.empty(positions.size, np.int64), np.empty((positions.size, ORDER))
    for i in range(positions.size):
        knots = max(positions[i], 0.0)
        first_indices[i] = min(int(knots), coefficient_count - ORDER)
        t = min(knots - first_indices[i], 1.0)
        values[i, 0], values[i, 3] = (1 - t) ** 3 / 6, t**3 / 6
        values[i, 1] = (4 - 6 * t**2 + 3 * t**3) / 6
        values[i, 2] = 1 - values[i, 0] - values[i, 1] - values[i, 3]
    return first_indices, values


def subtract_splines(
    window: np.ndarray, coefficients: Image, knot_px: int, y0: int, x0: int
) -> None:
    """Subtract (band, y, x) splines in place from a float32 window that starts at (y0, x0)."""
    _, ny, nx = window.shape
    y_basis = _compute_local_basis((np.arange(ny) + y0 + 0.5) / knot_px, coefficients.shape[1])
    x_basis = _compute_local_basis((np.arange(nx) + x0 + 0.5) / knot_px, coefficients.shape[2])
    if window.size:
        _subtract_splines(window, coefficients, *y_basis, *x_basis)


@kernel
def _subtract_splines(
    window: np.ndarray,
    coefficients: Image,
    first_rows: np.ndarray,
    y_values: Vector,
    first_columns: np.ndarray,
    x_values: Vector,
) -> None:
    band_count, ny, nx = window.shape
    top = first_rows[0]
    knot_rows = np.empty((first_rows[-1] + ORDER - top, nx), f32)  # interpolated along x
    for band in range(band_count):
        for j in range(knot_rows.shape[0]):
            for x in range(nx):
                total = 0.0
                for k in range(ORDER):
                    total += x_values[x, k] * coefficients[band, top + j, first_columns[x] + k]
                knot_rows[j, x] = total
        for y in range(ny):
            j, row = first_rows[y] - top, window[band, y]
            a, b, c, d = knot_rows[j], knot_rows[j + 1], knot_rows[j + 2], knot_rows[j + 3]
            u, v = f32(y_values[y, 0]), f32(y_values[y, 1])
            w, z = f32(y_values[y, 2]), f32(y_values[y, 3])
            for x in range(nx):
                row[x] -= u * a[x] + v * b[x] + w * c[x] + z * d[x]

"""A PSF-convolved Sérsic profile evaluated on cells, with analytic derivatives.

The parameters are flux, ln R, ln n, x, y, e1 and e2. The shape matrix is
R² [[t + e1, e2], [e2, t - e1]] with t = sqrt(1 + e1² + e2²). R is the geometric mean of the
half-light semi-axes, and a circular galaxy is not a singular point.
"""

import math

import numpy as np

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.jit import Image, Vector, exp2_negative, f32, kernel
from splusdist.kernels.profiles import cells as fields
from splusdist.kernels.profiles.cells import CHUNK_SIZE

_COLUMN_COUNT = 9
FLUX, LOG_R, LOG_N, X, Y, E1, E2, SKY, RESIDUAL = range(_COLUMN_COUNT)  # the Jacobian's columns
MAX_STEPS = np.array([np.inf, 0.7, 0.7, *[np.inf] * 4])  # of the parameters, in one iteration

# Offsets into one flat buffer, so that the compiler can prove that its parts do not alias: each
# cell's position, the unit-flux model, and the model's derivatives.
_BUFFER_SIZE = 9 * CHUNK_SIZE
_DX, _DY, _MODEL, _D_X, _D_Y, _D_XX, _D_XY, _D_YY, _D_LOG_N = range(0, _BUFFER_SIZE, CHUNK_SIZE)

EXPONENT_PER_CHI2 = 0.5 / math.log(2)  # exp(-χ²/2) = 2 ** -(this × χ²)
_MAX_CHI2 = 36  # a Gaussian is skipped for cells over 6σ away


def get_ellipse(parameters: Vector) -> Ellipse:
    """Return the centre and shape of the profile before convolution."""
    e1, e2 = parameters[E1], parameters[E2]
    e = math.hypot(e1, e2)
    elongation, theta = math.hypot(1, e) + e, math.atan2(e2, e1) / 2 % math.pi
    return Ellipse(float(parameters[X]), float(parameters[Y]), elongation, theta)


@kernel
def compute_shape_matrix(parameters: Vector) -> tuple[float, float, float]:
    """Return the elements (xx, xy, yy) of the shape matrix."""
    r2 = math.exp(2 * parameters[LOG_R])
    t = math.sqrt(1 + parameters[E1] ** 2 + parameters[E2] ** 2)
    return r2 * (t + parameters[E1]), r2 * parameters[E2], r2 * (t - parameters[E1])


@kernel
def compute_normal_equations(
    cells: Image,
    chunks: Vector,
    parameters: Vector,
    mixture: Vector,
    mixture_derivative: Vector,
    psf_weights: Vector,
    psf_covariances: Vector,
) -> tuple[Vector, float]:
    """Evaluate the model and its Jacobian J on all cells.

    Parameters
    ----------
    cells, chunks
        The result of `bin_cells`.
    parameters
        (7,), with x and y relative to the cells' origin.
    mixture, mixture_derivative
        The result of `interpolate_mixture`.

    Returns
    -------
    normal_matrix
        (9, 9) JᵀWJ, where J has additional columns for a constant sky and for the residuals.
    chi2_within
        The χ² of the pixels within the cells, for a model that is planar in each.
    """
    centre_offset = math.hypot(parameters[X], parameters[Y]) + 1
    normal_matrix, chi2_within = np.zeros((_COLUMN_COUNT, _COLUMN_COUNT)), 0.0
    buffer, jacobian = np.empty(_BUFFER_SIZE, f32), np.empty((_COLUMN_COUNT, CHUNK_SIZE))
    profile, psf = (mixture, mixture_derivative), (psf_weights, psf_covariances)
    for chunk in range(cells.shape[0]):
        cell_size, min_distance = chunks[chunk, 0], max(chunks[chunk, 1] - centre_offset, 0.0)
        _evaluate_chunk(
            cells[chunk], cell_size, min_distance, parameters, profile, psf, buffer, jacobian
        )
        flux = parameters[FLUX]
        for i in range(CHUNK_SIZE):
            root_weight = math.sqrt(cells[chunk, fields.WEIGHT, i])
            d_x, d_y = flux * buffer[_D_X + i], flux * buffer[_D_Y + i]
            jacobian[SKY, i] = root_weight
            jacobian[RESIDUAL, i] = root_weight * (
                cells[chunk, fields.VALUE, i] - flux * buffer[_MODEL + i]
            )
            chi2_within += cells[chunk, fields.CHI2_WITHIN, i]
            chi2_within += d_x * (
                2 * cells[chunk, fields.SLOPE_X, i] + d_x * cells[chunk, fields.SPREAD_X, i]
            )
            chi2_within += d_y * (
                2 * cells[chunk, fields.SLOPE_Y, i] + d_y * cells[chunk, fields.SPREAD_Y, i]
            )

        for j in range(_COLUMN_COUNT):
            for k in range(j + 1):
                total = 0.0
                for i in range(CHUNK_SIZE):
                    total += jacobian[j, i] * jacobian[k, i]
                normal_matrix[j, k] += total
                normal_matrix[k, j] = normal_matrix[j, k]
    return normal_matrix, max(chi2_within, 0.0)


@kernel
def fill_jacobian(
    cells: Image,
    cell_sizes: Vector,
    parameters: Vector,
    profile: tuple[Vector, Vector],
    psf: tuple[Vector, Vector],
    jacobian: Vector,
) -> None:
    """Write one profile's weighted derivatives to `jacobian`, of shape (7, cell).

    `profile` is a mixture and its derivative, and `psf` its weights and covariances. Row FLUX is
    the weighted model at unit flux.
    """
    buffer, chunk_jacobian = np.empty(_BUFFER_SIZE, f32), np.empty((SKY, CHUNK_SIZE))
    for chunk in range(cells.shape[0]):
        squared_distance = np.inf
        for i in range(CHUNK_SIZE):
            dx = cells[chunk, fields.X, i] - parameters[X]
            dy = cells[chunk, fields.Y, i] - parameters[Y]
            if cells[chunk, fields.WEIGHT, i] > 0:
                squared_distance = min(squared_distance, dx * dx + dy * dy)
        cell_size, distance = cell_sizes[chunk], math.sqrt(squared_distance)
        _evaluate_chunk(
            cells[chunk], cell_size, distance, parameters, profile, psf, buffer, chunk_jacobian
        )
        for j in range(SKY):
            for i in range(CHUNK_SIZE):
                jacobian[j, chunk * CHUNK_SIZE + i] = chunk_jacobian[j, i]


@kernel
def _evaluate_chunk(
    cells: Image,
    cell_size: float,
    min_distance: float,
    parameters: Vector,
    profile: tuple[Vector, Vector],
    psf: tuple[Vector, Vector],
    buffer: Image,
    jacobian: Vector,
) -> None:
    """Fill `buffer` and the 7 parameters' rows of `jacobian`, for (field, CHUNK_SIZE) `cells`."""
    (mixture, mixture_derivative), (psf_weights, psf_covariances) = profile, psf
    sxx, sxy, syy = compute_shape_matrix(parameters)
    cell_variance = (cell_size**2 - 1) / 12
    for i in range(_BUFFER_SIZE):
        buffer[i] = 0
    for i in range(CHUNK_SIZE):
        buffer[_DX + i], buffer[_DY + i] = (
            cells[fields.X, i] - parameters[X],
            cells[fields.Y, i] - parameters[Y],
        )

    # Accumulate each profile Gaussian, convolved with each PSF Gaussian and with the cell.
    for k in range(mixture.shape[1]):
        fraction, variance = mixture[0, k], mixture[1, k]
        for m in range(psf_weights.size):
            xx = variance * sxx + psf_covariances[m, 0] + cell_variance
            xy = variance * sxy + psf_covariances[m, 1]
            yy = variance * syy + psf_covariances[m, 2] + cell_variance
            if min_distance**2 > _MAX_CHI2 * (max(xx, yy) + abs(xy)):
                continue
            inverse_determinant = 1 / (xx * yy - xy * xy)
            peak = psf_weights[m] * math.sqrt(inverse_determinant) / (2 * math.pi)
            a = f32(yy * inverse_determinant)  # C⁻¹ = [[a, b], [b, c]]
            b = f32(-xy * inverse_determinant)
            c = f32(xx * inverse_determinant)
            height = f32(peak * fraction)
            fraction_term = f32(peak * mixture_derivative[0, k])
            shape_term = f32(peak * fraction * variance / 2)
            width_term = peak * fraction * mixture_derivative[1, k] / 2
            nxx = f32(width_term * sxx)
            nxy = f32(2 * width_term * sxy)
            nyy = f32(width_term * syy)
            # A Gaussian g has ∂g/∂centre = g u and ∂g/∂C = g h / 2, with h = u uᵀ - C⁻¹.
            for i in range(CHUNK_SIZE):
                dx, dy = buffer[_DX + i], buffer[_DY + i]
                ux, uy = a * dx + b * dy, b * dx + c * dy
                g = exp2_negative(f32(EXPONENT_PER_CHI2) * (ux * dx + uy * dy))
                hxx, hxy, hyy = ux * ux - a, ux * uy - b, uy * uy - c
                buffer[_MODEL + i] += g * height
                buffer[_D_X + i] += g * height * ux
                buffer[_D_Y + i] += g * height * uy
                buffer[_D_XX + i] += g * shape_term * hxx
                buffer[_D_XY + i] += g * shape_term * hxy
                buffer[_D_YY + i] += g * shape_term * hyy
                buffer[_D_LOG_N + i] += g * (fraction_term + nxx * hxx + nxy * hxy + nyy * hyy)

    # Apply the chain rule, from the shape matrix to the parameters.
    flux, e1, e2 = parameters[FLUX], parameters[E1], parameters[E2]
    r2, t = math.exp(2 * parameters[LOG_R]), math.sqrt(1 + e1**2 + e2**2)
    for i in range(CHUNK_SIZE):
        root_weight = math.sqrt(cells[fields.WEIGHT, i])
        scale = root_weight * flux
        d_xx, d_xy, d_yy = buffer[_D_XX + i], 2 * buffer[_D_XY + i], buffer[_D_YY + i]
        jacobian[FLUX, i] = root_weight * buffer[_MODEL + i]
        jacobian[LOG_R, i] = 2 * scale * (d_xx * sxx + d_xy * sxy + d_yy * syy)
        jacobian[LOG_N, i] = scale * buffer[_D_LOG_N + i]
        jacobian[X, i], jacobian[Y, i] = scale * buffer[_D_X + i], scale * buffer[_D_Y + i]
        jacobian[E1, i] = scale * r2 * ((d_xx + d_yy) * e1 / t + d_xx - d_yy)
        jacobian[E2, i] = scale * r2 * ((d_xx + d_yy) * e2 / t + d_xy)

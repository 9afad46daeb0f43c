"""Fits of the cores of all peaks: the PSF, broadened by an elliptical Gaussian, on a plane.

A star needs no broadening. These fits take microseconds, so they separate stars from extended
sources even in a globular cluster.
"""

import math
from collections.abc import Sequence

import numpy as np

from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Image, Vector, exp2_negative, f32, kernel
from splusdist.kernels.profiles.components import add_gaussians, convolve_mixture
from splusdist.kernels.profiles.optimiser import compute_step, solve_linear_system
from splusdist.kernels.profiles.sersic_model import EXPONENT_PER_CHI2

# The columns of a core. The Gaussian's covariance is [[S + E1, E2], [E2, S - E1]], in pixels².
FLUX, X, Y, S, E1, E2, BACKGROUND, _SLOPE_X, _SLOPE_Y, S_ERROR = range(COLUMN_COUNT := 10)
_PARAMETER_COUNT = S_ERROR

_MODEL_ERROR = 0.05  # of a pixel's brightness: no smooth model describes a real source better
_RADIUS_FWHM, _MIN_RADIUS_PX = 2.0, 3.5  # of the fitted pixels
_SWEEP_COUNT = 2  # over all peaks, each with the latest models of the others subtracted
_MAX_ITERATIONS = 8
_CHI2_TOLERANCE = 0.5
_DAMPING = 1e-3
_MAX_SHIFT_FWHM = 0.6
_MAX_VARIANCE_FWHM2 = 0.5  # a wider core cannot be told from its background
_MAX_NARROWING = 0.5  # of the variance of the PSF's narrowest Gaussian


def compute_variance(image: Image) -> Image:
    """Return the variance in a fit to an image with unit noise, including the model's own error."""
    return 1 + np.square(f32(_MODEL_ERROR) * image)


def stack_psfs(psfs: Sequence[Psf]) -> tuple[Vector, ...]:
    """Return the weights, covariances and FWHM of `psfs` as three arrays."""
    return tuple(np.array([psf[field] for psf in psfs]) for field in range(3))


@kernel
def fit_cores(
    residual: Image, variance: Image, peaks: Vector, psfs: tuple[Vector, Vector, Vector]
) -> Vector:
    """Fit the core of each peak, and subtract it from `residual` in place.

    Parameters
    ----------
    variance
        (y, x), infinite for a pixel to omit.
    peaks
        (peak, 2) x and y, highest first.
    psfs
        The result of `stack_psfs`, for a PSF at each peak.

    Returns
    -------
    numpy.ndarray
        (peak, COLUMN_COUNT).
    """
    weights, covariances, fwhms = psfs
    cores = np.zeros((peaks.shape[0], COLUMN_COUNT))
    for sweep in range(_SWEEP_COUNT):
        for k in range(peaks.shape[0]):
            core, psf = cores[k], (weights[k], covariances[k])
            if sweep == 0:
                core[X], core[Y] = peaks[k, 0], peaks[k, 1]
            _add_core(residual, core, psf, 1.0)
            _fit_core(residual, variance, peaks[k], psf, fwhms[k], core)
            _add_core(residual, core, psf, -1.0)
    return cores


@kernel
def _add_core(image: Image, core: Vector, psf: tuple[Vector, Vector], factor: float) -> None:
    """Add a core without its background, multiplied by `factor`, to `image` in place."""
    add_gaussians(image, core[X], core[Y], factor * core[FLUX], convolve_core(core, psf))


@kernel
def convolve_core(core: Vector, psf: tuple[Vector, Vector]) -> Vector:
    """Return the `Gaussians.terms` of a core, for a PSF's weights and covariances."""
    shape_matrix = core[S] + core[E1], core[E2], core[S] - core[E1]
    return convolve_mixture(np.ones((2, 1)), shape_matrix, psf[0], psf[1])


@kernel
def _fit_core(
    image: Image,
    variance: Image,
    peak: Vector,
    psf: tuple[Vector, Vector],
    fwhm: float,
    core: Vector,
) -> None:
    """Update `core` in place, by Gauss-Newton steps from its present values."""
    pixels = _gather_pixels(
        image, variance, int(peak[0]), int(peak[1]), max(_RADIUS_FWHM * fwhm, _MIN_RADIUS_PX)
    )
    if pixels.shape[1] < 2 * _PARAMETER_COUNT:
        return
    covariances = psf[1]
    min_variance = (covariances[0, 0] + covariances[0, 2]) / 2 - math.hypot(
        (covariances[0, 0] - covariances[0, 2]) / 2, covariances[0, 1]
    )
    bounds, max_steps = np.empty((2, _PARAMETER_COUNT)), np.full(_PARAMETER_COUNT, np.inf)
    bounds[0, :], bounds[1, :], bounds[0, FLUX] = -np.inf, np.inf, 0.0
    for j in (X, Y):
        bounds[0, j] = peak[j - X] - _MAX_SHIFT_FWHM * fwhm
        bounds[1, j] = peak[j - X] + _MAX_SHIFT_FWHM * fwhm
        max_steps[j] = fwhm / 3
    bounds[0, S], bounds[1, S] = -_MAX_NARROWING * min_variance, _MAX_VARIANCE_FWHM2 * fwhm**2
    max_steps[S] = max_steps[E1] = max_steps[E2] = fwhm**2 / 4

    for _ in range(_MAX_ITERATIONS):
        normal_matrix = _compute_normal_equations(pixels, core, convolve_core(core, psf))
        parameters = core[:_PARAMETER_COUNT]
        trial, decrease = compute_step(normal_matrix, parameters, bounds, max_steps, _DAMPING)
        # The convolved covariance must stay positive definite.
        max_e, e = trial[S] - bounds[0, S], math.hypot(trial[E1], trial[E2])
        for j in range(_PARAMETER_COUNT):
            core[j] = trial[j] * (max_e / e if j in (E1, E2) and e > max_e else 1.0)
        if decrease < _CHI2_TOLERANCE * max(normal_matrix[-1, -1] / pixels.shape[1], 1.0):
            break
    unit_vector = np.zeros((_PARAMETER_COUNT, 1))
    unit_vector[S, 0] = 1
    s_variance = solve_linear_system(normal_matrix[:-1, :-1].copy(), unit_vector)[S, 0]
    core[S_ERROR] = math.sqrt(s_variance) if s_variance > 0 else np.inf


@kernel
def _gather_pixels(image: Image, variance: Image, x0: int, y0: int, radius: float) -> Image:
    """Return (4, pixel): x, y, value and 1/σ of the usable pixels in a circle."""
    half_size = int(radius)
    pixels, count = np.empty((4, (2 * half_size + 1) ** 2), f32), 0
    for y in range(max(y0 - half_size, 0), min(y0 + half_size + 1, image.shape[0])):
        for x in range(max(x0 - half_size, 0), min(x0 + half_size + 1, image.shape[1])):
            if (x - x0) ** 2 + (y - y0) ** 2 <= radius**2 and variance[y, x] < np.inf:
                pixels[0, count], pixels[1, count], pixels[2, count] = x, y, image[y, x]
                pixels[3, count], count = 1 / math.sqrt(variance[y, x]), count + 1
    return pixels[:, :count].copy()


@kernel
def _compute_normal_equations(pixels: Image, core: Vector, terms: Vector) -> Vector:
    """Return JᵀWJ, where J has an additional column for the residuals."""
    count = pixels.shape[1]
    jacobian = np.zeros((_PARAMETER_COUNT + 1, count), f32)
    for i in range(count):
        jacobian[_SLOPE_X, i] = pixels[0, i] - core[X]
        jacobian[_SLOPE_Y, i] = pixels[1, i] - core[Y]
    for k in range(terms.shape[0]):
        xx, xy, yy = terms[k, 1], terms[k, 2], terms[k, 3]
        determinant = xx * yy - xy * xy
        a, b, c = f32(yy / determinant), f32(-xy / determinant), f32(xx / determinant)
        peak = f32(terms[k, 0] / (2 * math.pi * math.sqrt(determinant)))
        for i in range(count):
            dx, dy = jacobian[_SLOPE_X, i], jacobian[_SLOPE_Y, i]
            ux, uy = a * dx + b * dy, b * dx + c * dy
            g = peak * exp2_negative(f32(EXPONENT_PER_CHI2) * (ux * dx + uy * dy))
            jacobian[FLUX, i] += g
            jacobian[X, i] += g * ux
            jacobian[Y, i] += g * uy
            jacobian[S, i] += g * (ux * ux - a + uy * uy - c) * f32(0.5)
            jacobian[E1, i] += g * (ux * ux - a - uy * uy + c) * f32(0.5)
            jacobian[E2, i] += g * (ux * uy - b)
    for i in range(count):
        plane = core[_SLOPE_X] * jacobian[_SLOPE_X, i] + core[_SLOPE_Y] * jacobian[_SLOPE_Y, i]
        jacobian[-1, i] = pixels[2, i] - core[FLUX] * jacobian[FLUX, i] - core[BACKGROUND] - plane
        jacobian[BACKGROUND, i] = 1
    normal_matrix = np.empty((_PARAMETER_COUNT + 1, _PARAMETER_COUNT + 1))
    for j in range(_PARAMETER_COUNT + 1):
        factor = f32(core[FLUX] if X <= j <= E2 else 1.0)
        for i in range(count):
            jacobian[j, i] *= factor * pixels[3, i]
        for m in range(j + 1):
            total = f32(0)
            for i in range(count):
                total += jacobian[j, i] * jacobian[m, i]
            normal_matrix[j, m] = normal_matrix[m, j] = total
    return normal_matrix

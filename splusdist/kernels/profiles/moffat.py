"""An elliptical Moffat profile as four Gaussians, and the `Psf` that it gives on pixels.

A shape is (ln FWHM, ln β, e1, e2), with the FWHM in pixels and before the pixel response. As in
`sersic_model`, it is the geometric mean of the two axes, and the axis ratio is sqrt(1 + e²) - e.
"""

import math
from functools import cache

import numpy as np

from splusdist.kernels.image.apertures import PIXEL_VARIANCE
from splusdist.kernels.image.psf import FWHM_PER_SIGMA, Psf
from splusdist.kernels.jit import Vector, kernel

LOG_FWHM, LOG_BETA, E1, E2 = range(4)  # the elements of a shape
BETA_MIN, BETA_MAX = 1.5, 20.0
TYPICAL_BETA = 3.0

# ln(σ / FWHM) = intercept + slope / β. These minimise the error: 0.05% of the peak at β = 3.
_LOG_SIGMA_INTERCEPTS = np.array([-1.16, -0.98, -0.80, -0.54])
_LOG_SIGMA_SLOPES = np.array([0.01, 0.86, 2.03, 3.69])
_RADII_FWHM = np.linspace(0.02, 8, 200)[:, None]
_ENCLOSED_FLUX_WEIGHT = 0.5  # of its error, relative to that of the brightness over the peak
_NODE_COUNT = 64  # of the table in ln β
_LOG_BETA_STEP = math.log(BETA_MAX / BETA_MIN) / (_NODE_COUNT - 1)
_MOMENT_ITERATIONS = 8


def _fit_mixture(beta: float) -> Vector:
    """Return (2, component) flux fractions and variances in FWHM²."""
    variances = np.exp(2 * (_LOG_SIGMA_INTERCEPTS + _LOG_SIGMA_SLOPES / beta))
    alpha2 = 0.25 / (2 ** (1 / beta) - 1)
    base, peak = 1 + _RADII_FWHM[:, 0] ** 2 / alpha2, (beta - 1) / (math.pi * alpha2)
    gaussians = np.exp(-0.5 * _RADII_FWHM**2 / variances)
    design = np.vstack(
        [gaussians / (2 * np.pi * variances * peak), _ENCLOSED_FLUX_WEIGHT * (1 - gaussians)]
    )
    target = np.concatenate([base**-beta, _ENCLOSED_FLUX_WEIGHT * (1 - base ** (1 - beta))])
    # The last fraction is eliminated by the constraint that all sum to 1.
    fractions = np.linalg.lstsq(design[:, :-1] - design[:, -1:], target - design[:, -1])[0]
    return np.stack([np.append(fractions, 1 - fractions.sum()), variances])


@cache
def get_mixture_table() -> Vector:
    """Return the (node, 2, component) mixtures, evenly spaced in ln β."""
    return np.stack([_fit_mixture(beta) for beta in np.geomspace(BETA_MIN, BETA_MAX, _NODE_COUNT)])


@kernel
def interpolate_moffat(table: Vector, log_beta: float) -> tuple[Vector, Vector]:
    """Return the (2, component) mixture of `get_mixture_table`, and its derivative by ln β."""
    position = min(max((log_beta - math.log(BETA_MIN)) / _LOG_BETA_STEP, 0.0), _NODE_COUNT - 1.0)
    node = min(int(position), _NODE_COUNT - 2)
    mixture, derivative = np.empty(table.shape[1:]), np.empty(table.shape[1:])
    for row in range(2):
        for k in range(table.shape[2]):
            difference = table[node + 1, row, k] - table[node, row, k]
            mixture[row, k] = table[node, row, k] + (position - node) * difference
            derivative[row, k] = difference / _LOG_BETA_STEP
    return mixture, derivative


def build_psfs(shapes: Vector) -> list[Psf]:
    """Return the PSF of each row of finite (n, 4) `shapes`."""
    weights, covariances, scalars = _compute_components(get_mixture_table(), shapes)
    return [Psf(weights[i], covariances[i], *row) for i, row in enumerate(scalars.tolist())]


@kernel
def average_shapes(shapes: Vector, flux_fractions: Vector) -> Vector:
    """Return the (1, 4) Moffat shape that approximates a weighted sum of (n, 4) `shapes`.

    A Moffat is a continuous mixture of Gaussians. Weighted by flux over width, their ln variance
    has a mean of about ln(α² / (β - 1)) and a variance of about 1 / (β - 1), which are matched.
    """
    total = mean = mean_square = e1 = e2 = 0.0
    for i in range(shapes.shape[0]):
        beta = math.exp(shapes[i, LOG_BETA])
        log_variance = 2 * shapes[i, LOG_FWHM] - math.log((2 ** (1 / beta) - 1) * (beta - 1))
        weight = flux_fractions[i] * math.exp(-log_variance / 2)
        total, mean = total + weight, mean + weight * log_variance
        mean_square += weight * (log_variance**2 + 1 / (beta - 1))
        e1, e2 = e1 + weight * shapes[i, E1], e2 + weight * shapes[i, E2]
    mean /= total
    beta = max(1 + 1 / (mean_square / total - mean**2), BETA_MIN)
    shape = np.empty((1, 4))
    shape[0, LOG_FWHM] = (mean + math.log((2 ** (1 / beta) - 1) * (beta - 1))) / 2
    shape[0, LOG_BETA], shape[0, E1], shape[0, E2] = math.log(beta), e1 / total, e2 / total
    return shape


@kernel
def _compute_components(table: Vector, shapes: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the fields of each shape's `Psf`: weights, covariances, and the four scalars."""
    count, component_count = shapes.shape[0], table.shape[2]
    weights, covariances = np.empty((count, component_count)), np.empty((count, component_count, 3))
    scalars = np.empty((count, 4))
    for i in range(count):
        mixture = interpolate_moffat(table, shapes[i, LOG_BETA])[0]
        seeing, e1, e2 = math.exp(shapes[i, LOG_FWHM]), shapes[i, E1], shapes[i, E2]
        t = math.sqrt(1 + e1 * e1 + e2 * e2)
        for k in range(component_count):
            weights[i, k], variance = mixture[0, k], mixture[1, k] * seeing**2
            covariances[i, k, 0] = variance * (t + e1) + PIXEL_VARIANCE
            covariances[i, k, 1] = variance * e2
            covariances[i, k, 2] = variance * (t - e1) + PIXEL_VARIANCE
        # The best single Gaussian, by adaptive moments as in `Psf.from_image`.
        window = mixture[1, 1] * seeing**2 + PIXEL_VARIANCE
        for _ in range(_MOMENT_ITERATIONS):
            flux = moment = 0.0
            for k in range(component_count):
                variance = mixture[1, k] * seeing**2 + PIXEL_VARIANCE
                flux += weights[i, k] / (variance + window)
                moment += weights[i, k] * variance * window / (variance + window) ** 2
            window = 2 * moment / flux
        scalars[i, 0], scalars[i, 1] = max(FWHM_PER_SIGMA * math.sqrt(window), 1.0), seeing
        scalars[i, 2], scalars[i, 3] = 1 - t + math.hypot(e1, e2), math.exp(shapes[i, LOG_BETA])
    return weights, covariances, scalars

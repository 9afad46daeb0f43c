"""Linear propagation of pixel noise to the radii that are read from a curve of growth.

The enclosed flux F is a random walk: cov(F(a), F(b)) is the variance within min(a, b).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.apertures import PETROSIAN_RATIO, Ellipse, GrowthCurve
from splusdist.kernels.image.noise import MAX_LAG
from splusdist.kernels.jit import Image, Mask, Vector, kernel
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry

# In Petrosian radii: six annuli, over which the slope of the Petrosian ratio is measured.
_PETROSIAN_EDGES = np.array([0.5, 0.75, 0.9, 1.0, 1.1, 1.3, 1.7])
_SLOPE_RANGE = 0.6, 8.0  # of -d ln η / d ln r; a Gaussian has 4.5 and n = 4 about 1
_MIN_SLOPE_SNR = 4
_MAX_LOG_ERROR = 0.5
_DERIVATIVE_FACTORS = np.array([[0.85], [1.0], [1.15]])
_RING_WIDTH_PX = 2.0  # of the pixels whose noise sets a radius
# Noise also moves the segment's border, by a distance proportional to its size. In a segment of
# this width, measured on simulations, that doubles the variance of the elongation.
_BORDER_WIDTH_PX = 32
_MIN_LOG_SLOPE = 0.1  # of d ln F / d ln r at a fraction's radius


class RadiusError(NamedTuple):
    """Two independent relative errors of a radius."""

    noise: float
    sky: float = 0.0  # the signed change for a sky level that is 1σ too low

    @property
    def total(self) -> float:
        return math.hypot(self.noise, self.sky)


class CurveNoise:
    """The noise of the curves of growth of `galaxy`.

    `sky_error` is the error of the subtracted sky level, in the cut-out's scale.
    """

    def __init__(self, galaxy: GalaxyGeometry, sky_error: float) -> None:
        cutout = galaxy.cutout
        self.sky_error, self._sky, self._flux_curve = sky_error, cutout.sky, galaxy.growth_curve
        # `Cutout.variance` is a placeholder on bad pixels.
        self.variance = cutout.variance
        if cutout.bad_mask.any():
            self.variance = np.where(
                cutout.bad_mask, np.float32(cutout.sky.sigma**2), self.variance
            )
        self._variance_curve = GrowthCurve(self.variance)

    def compute_petrosian_error(self, ellipse: Ellipse, radius: float) -> RadiusError:
        """Return the error of the Petrosian `radius` of `ellipse`, for a fixed shape."""
        edges = radius * _PETROSIAN_EDGES
        return RadiusError(
            *_propagate_to_petrosian(
                edges,
                self._flux_curve.measure_curve(ellipse, edges),
                self._variance_curve.measure_ring_mean(ellipse, radius),
                self._sky.autocorrelation,
                ellipse.elongation,
                self.sky_error,
            )
        )

    def compute_log_covariance(
        self,
        ellipse: Ellipse,
        radii: Sequence[float],
        outer_radius: float,
        outer_error: RadiusError,
    ) -> Vector:
        """Return the covariance of ln r, for `radii` that enclose fixed fractions of a flux.

        That flux is the one within `outer_radius`, which has its own `outer_error`.
        """
        nodes = np.array([*radii, outer_radius])
        if not math.isfinite(sum(radii)):
            return np.full((len(radii), len(radii)), np.nan)
        return _propagate_to_fractions(
            self._flux_curve.measure_curve(ellipse, (_DERIVATIVE_FACTORS * nodes).ravel()),
            self._sky.correlation * self._variance_curve.measure_curve(ellipse, nodes)[0],
            *outer_error,
            math.sqrt(_RING_WIDTH_PX / max(outer_radius, 2 * _RING_WIDTH_PX)),
            self.sky_error,
        )


def compute_ratio_error(log_covariance: Vector, first: int, second: int) -> float:
    """Return the error of log10 of the ratio of two radii."""
    variance = log_covariance[first, first] + log_covariance[second, second]
    return math.sqrt(abs(variance - 2 * log_covariance[first, second])) / math.log(10)


def compute_elongation_error(galaxy: GalaxyGeometry, noise: CurveNoise) -> float:
    """Return the error of ln elongation of `galaxy.ellipse`."""
    cutout = galaxy.cutout
    variance = _propagate_to_elongation(
        galaxy.image, noise.variance, cutout.segment, galaxy.ellipse
    )
    border_factor = 1 + math.sqrt(np.count_nonzero(cutout.segment)) / _BORDER_WIDTH_PX
    return math.sqrt(border_factor * cutout.sky.correlation * variance)


@kernel
def _propagate_to_petrosian(
    edges: Vector,
    curve: Vector,
    variance: float,
    autocorrelation: Vector,
    elongation: float,
    sky_error: float,
) -> tuple[float, float]:
    """Divide the errors of the Petrosian ratio η by its slope."""
    middle = edges.size // 2
    radius, area = edges[middle], curve[1, middle]
    brightness = PETROSIAN_RATIO * abs(curve[0, middle]) / area
    # The ring is thinner than the correlation length across it, which includes the pixel's width.
    width = 1 / math.sqrt(elongation)
    spread, across = (1 + width**2) / 6, 0.0
    for lag in range(-MAX_LAG, MAX_LAG + 1):
        across += autocorrelation[lag + MAX_LAG] * math.exp(-(lag**2) / (2 * spread))
    across *= width / math.sqrt(2 * math.pi * spread)
    along = autocorrelation.sum()
    log_ratio_error = math.sqrt(variance * along * across * radius / (2 * area)) / brightness

    # Use the narrowest pair of annuli whose ratios differ significantly: arms change the slope.
    slope = _SLOPE_RANGE[0]
    for step in range(1, middle + 1):
        log_ratios, log_radii, noise = np.empty(2), np.empty(2), 0.0
        for side in range(2):
            low, high = middle + (side - 1) * step, middle + side * step
            ring_area = curve[1, high] - curve[1, low]
            ring_mean = max((curve[0, high] - curve[0, low]) / ring_area, 0.1 * brightness)
            mean = (curve[0, high] + curve[0, low]) / (curve[1, high] + curve[1, low])
            log_ratios[side] = math.log(ring_mean / mean)
            log_radii[side] = math.log(edges[low] + edges[high])
            noise += variance * along**2 / (ring_area * brightness**2)
        difference = log_ratios[0] - log_ratios[1]
        if difference > 0:
            slope = min(
                max(difference / (log_radii[1] - log_radii[0]), _SLOPE_RANGE[0]), _SLOPE_RANGE[1]
            )
        if difference > _MIN_SLOPE_SNR * math.sqrt(noise):
            break
    sky_shift = (1 - PETROSIAN_RATIO) * sky_error / brightness
    return min(log_ratio_error / slope, _MAX_LOG_ERROR), min(sky_shift / slope, _MAX_LOG_ERROR)


@kernel
def _propagate_to_fractions(
    curve: Vector,
    variances: Vector,
    outer_noise: float,
    outer_sky: float,
    outer_correlation: float,
    sky_error: float,
) -> Vector:
    """Propagate δ ln r = (δ ln F(outer) - δ ln F(r)) / (d ln F / d ln r); the last node is outer.

    The noise that moves the outer radius is part of the flux within it, with `outer_correlation`.
    """
    count, outer = variances.size, variances.size - 1
    fluxes, areas = curve[0, count : 2 * count], curve[1, count : 2 * count]
    log_step = _DERIVATIVE_FACTORS[2, 0] - _DERIVATIVE_FACTORS[0, 0]
    slopes, sky_shifts = np.empty(count), np.empty(count)
    for j in range(count):
        slope = (curve[0, 2 * count + j] - curve[0, j]) / (log_step * fluxes[j])
        slopes[j] = max(slope, 0.0 if j == outer else _MIN_LOG_SLOPE)
        sky_shifts[j] = sky_error * areas[j] / fluxes[j]
    sky_shifts[outer] += slopes[outer] * outer_sky
    flux_error, radius_term = (
        math.sqrt(variances[outer]) / fluxes[outer],
        slopes[outer] * outer_noise,
    )
    outer_variance = flux_error**2 + radius_term * (
        radius_term + 2 * outer_correlation * flux_error
    )
    covariance = np.empty((outer, outer))
    for j in range(outer):
        for k in range(outer):
            total = outer_variance
            total -= (variances[j] / fluxes[j] + variances[k] / fluxes[k]) / fluxes[outer]
            total += min(variances[j], variances[k]) / (fluxes[j] * fluxes[k])
            total += (sky_shifts[outer] - sky_shifts[j]) * (sky_shifts[outer] - sky_shifts[k])
            covariance[j, k] = total / (slopes[j] * slopes[k])
    return covariance


@kernel
def _propagate_to_elongation(
    image: Image, variance: Image, segment: Mask, ellipse: Ellipse
) -> float:
    """Return the variance of ln sqrt(Σ I u² / Σ I v²), for u and v along the two axes."""
    cos, sin, stretch = math.cos(ellipse.theta), math.sin(ellipse.theta), ellipse.elongation**2
    moment = total = 0.0
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            dx, dy = x - ellipse.x, y - ellipse.y
            u2, v2 = (cos * dx + sin * dy) ** 2, stretch * (cos * dy - sin * dx) ** 2
            moment += segment[y, x] * image[y, x] * (u2 + v2)
            total += segment[y, x] * variance[y, x] * (u2 - v2) ** 2
    return total / moment**2

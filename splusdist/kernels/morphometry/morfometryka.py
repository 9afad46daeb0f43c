"""Morfometryka's statistics (Ferrari, de Carvalho & Trevisan 2015).

They use the Petrosian region: the ellipse of two Petrosian radii with the Sérsic fit's shape.
"""

import math
from functools import cache

import numpy as np
from scipy.ndimage import correlate1d

from splusdist.kernels.image.apertures import Ellipse, compute_radii
from splusdist.kernels.image.filters import correlate_separable, crop_image, smooth_gaussian
from splusdist.kernels.image.noise import estimate_median_and_sigma
from splusdist.kernels.image.ranks import compute_spearman
from splusdist.kernels.image.regions import find_maximum
from splusdist.kernels.image.rings import sample_ring
from splusdist.kernels.jit import Image, Vector, f32, kernel
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.gini_m20 import compute_gini
from splusdist.kernels.morphometry.radius_errors import CurveNoise, RadiusError, compute_ratio_error

_BINOMIAL_TAPS = np.array([1, 4, 6, 4, 1]) / 16
_MIN_REGION_PIXELS = 9
_ENTROPY_BINS = 200
_BORDER_RADIUS, _MAX_PLATEAU_RADIUS = 1.8, 1.99  # Petrosian radii
_EXTREME_FACTOR = 0.65  # of the errors of the minimum and the maximum; measured on simulations
_CLUMP_THRESHOLD_MADS = 5
_MIN_CLUMP_PIXELS = 10
# The polar grid.
_RING_COUNT, _ANGLE_COUNT = 24, 96
_DIRECTIONS = np.exp(2j * np.pi * np.arange(_ANGLE_COUNT) / _ANGLE_COUNT)
_GRADIENT_WINDOW = 7
_MAX_UNSMOOTHED_RADIUS_PX = 20  # above it, the grid would undersample the image


def measure_morfometryka(
    galaxy: GalaxyGeometry, noise: CurveNoise, ellipse: Ellipse, psf_sigma: float
) -> QuantityValues:
    """Measure C1, C2, entropy, Gini, A3, S3 and spirality, and the errors of the first three.

    Parameters
    ----------
    ellipse
        The shape of the Petrosian region. If it has no Petrosian radius, the galaxy's is used.
    psf_sigma
        The PSF's Gaussian σ in pixels.
    """
    radius = galaxy.growth_curve.find_petrosian_radius(ellipse)
    if math.isnan(radius):
        ellipse, radius = galaxy.ellipse, galaxy.rpetro_ellip
    # Centre the box on the nearest half pixel, so that the rotation is a reversal plus a shift.
    window_size = math.ceil(radius / 4) | 1
    rows, columns = ellipse.get_bounding_box(2 * radius + 2, galaxy.image.shape)
    sum_y, sum_x = round(2 * galaxy.centre.y), round(2 * galaxy.centre.x)
    y0 = min(rows.start, sum_y + 1 - rows.stop) - window_size // 2
    x0 = min(columns.start, sum_x + 1 - columns.stop) - window_size // 2
    box = y0, sum_y + 1 - y0, x0, sum_x + 1 - x0
    image, good_mask = crop_image(galaxy.image, *box), crop_image(galaxy.cutout.good_mask, *box)
    local_ellipse = ellipse.translate(-x0, -y0)
    radii = compute_radii(local_ellipse, *image.shape)
    region = radii <= 2 * radius
    coverage_mask = crop_image(np.ones(galaxy.image.shape, bool), *box)
    sorted_values = np.sort(image[region & coverage_mask])
    if sorted_values.size < _MIN_REGION_PIXELS:
        return {}

    smoothed = correlate_separable(image, _BINOMIAL_TAPS)
    rotated = _rotate_image(smoothed, sum_y - 2 * galaxy.centre.y, sum_x - 2 * galaxy.centre.x)
    valid_mask = region & good_mask
    pair_mask = valid_mask & good_mask[::-1, ::-1]
    window = np.hamming(window_size)
    residual = np.abs(smoothed - correlate_separable(smoothed, window / window.sum()))
    radius_error = noise.compute_petrosian_error(ellipse, radius)
    border_values = image[valid_mask & (radii > _BORDER_RADIUS * radius)]
    sigmas = (
        math.sqrt(noise.variance.min()),
        math.sqrt(noise.variance[find_maximum(galaxy.image * galaxy.cutout.segment)]),
    )
    return {
        **_measure_concentrations(galaxy, noise, ellipse, radius, radius_error),
        "entropy": compute_entropy(sorted_values),
        "entropy_err": _compute_entropy_error(
            sorted_values, border_values, *sigmas, radius_error.total
        ),
        "gini_mfmtk": compute_gini(sorted_values),
        "a3": 1 - compute_spearman(smoothed[pair_mask], rotated[pair_mask]),
        "s3": _compute_clumpiness(image[valid_mask], residual[valid_mask]),
        "spirality": _compute_spirality(smoothed, local_ellipse, radius, psf_sigma),
    }


def _rotate_image(image: Image, dy: float, dx: float) -> Image:
    """Rotate by 180°, and interpolate linearly at an offset of (`dy`, `dx`) pixels."""
    y_taps, x_taps = (
        np.array([max(-offset, 0), 1 - abs(offset), max(offset, 0)]) for offset in (dy, dx)
    )
    return correlate_separable(image[::-1, ::-1], y_taps, x_taps)


def _measure_concentrations(
    galaxy: GalaxyGeometry, noise: CurveNoise, ellipse: Ellipse, radius: float, error: RadiusError
) -> QuantityValues:
    """Measure C1 = log10(R80 / R20) and C2 = log10(R90 / R50), with no factor of 5.

    The total is the flux within 2 Rp, or within the first ring that adds no flux.
    """
    outer_radius = galaxy.growth_curve.find_plateau_radius(ellipse, radius, 2 * radius)
    r20, r50, r80, r90 = (
        galaxy.growth_curve.find_fraction_radius(ellipse, fraction, outer_radius)
        for fraction in (0.2, 0.5, 0.8, 0.9)
    )
    if outer_radius < _MAX_PLATEAU_RADIUS * radius:
        error = RadiusError(0.0)  # the flux is at a maximum, so a shift does not change it
    covariance = noise.compute_log_covariance(ellipse, (r20, r50, r80, r90), outer_radius, error)
    return {
        "c1": math.log10(r80 / r20),
        "c1_err": compute_ratio_error(covariance, 0, 2),
        "c2": math.log10(r90 / r50),
        "c2_err": compute_ratio_error(covariance, 1, 3),
        "r90_ellip": r90,
    }


def compute_entropy(sorted_values: Image) -> float:
    """Return H = -Σ p ln p / ln 200, over 200 equal bins from the minimum to the maximum value.

    H is low for a concentrated galaxy, whose pixels are mostly in the first bins, and 1 for a
    uniform distribution.
    """
    edges = np.linspace(sorted_values[0], sorted_values[-1], _ENTROPY_BINS + 1, dtype=f32)
    cumulative_counts = np.searchsorted(sorted_values, edges)
    cumulative_counts[-1] = sorted_values.size
    counts = np.diff(cumulative_counts)
    p = counts[counts > 0] / sorted_values.size
    return float(-p @ np.log(p)) / math.log(_ENTROPY_BINS)


@kernel
def _compute_entropy_error(
    sorted_values: Image,
    border_values: Image,
    sky_sigma: float,
    peak_sigma: float,
    radius_error: float,
) -> float:
    """Propagate the noise of the pixels, of the range of the bins, and of the region's radius.

    `border_values` are the pixels of the kind that a change of the radius adds or removes.
    """
    n, minimum = sorted_values.size, sorted_values[0]
    width = max((sorted_values[-1] - minimum) / _ENTROPY_BINS, 1e-30)
    # The minimum is the extreme of n draws of noise, with a Gumbel distribution.
    minimum_error = _EXTREME_FACTOR * math.pi * sky_sigma / math.sqrt(12 * math.log(n))
    counts = np.zeros((2, _ENTROPY_BINS))
    for value in sorted_values:
        for row in range(2):
            position = (value - minimum + row * minimum_error) / (
                width + row * minimum_error / _ENTROPY_BINS
            )
            counts[row, min(int(position), _ENTROPY_BINS - 1)] += 1
    entropies, surprisals = np.zeros(2), np.empty(_ENTROPY_BINS)
    for row in (1, 0):
        for k in range(_ENTROPY_BINS):
            surprisals[k] = math.log(n / max(counts[row, k], 1))
            entropies[row] += counts[row, k] * surprisals[k] / n
    by_log_area = 0.0
    for value in border_values:
        index = min(max(int((value - minimum) / width), 0), _ENTROPY_BINS - 1)
        by_log_area += (surprisals[index] - entropies[0]) / border_values.size
    # -ln p of a Gaussian variable has a variance of 1/2.
    variance = 0.5 / n + (_EXTREME_FACTOR * peak_sigma / (width * _ENTROPY_BINS)) ** 2
    variance += (entropies[1] - entropies[0]) ** 2 + (2 * by_log_area * radius_error) ** 2
    return math.sqrt(variance) / math.log(_ENTROPY_BINS)


def _compute_clumpiness(values: Image, residuals: Image) -> float:
    """Return S3 = 1 - Spearman(I, D), over the pixels where D exceeds its median + 5 MAD.

    D = |J - J smoothed by a Hamming window of Rp / 4|, where J is I smoothed by the binomial
    filter. With under 10 such pixels, S3 is NaN.
    """
    if residuals.size == 0:
        return math.nan
    median, _ = estimate_median_and_sigma(residuals)
    mad, _ = estimate_median_and_sigma(np.abs(residuals - median))
    is_clump = residuals > median + _CLUMP_THRESHOLD_MADS * mad
    if np.count_nonzero(is_clump) < _MIN_CLUMP_PIXELS:
        return math.nan
    return 1 - compute_spearman(values[is_clump], residuals[is_clump])


@cache
def _compute_gradient_taps() -> Vector:
    """Return Savitzky-Golay taps for the first derivative of a cubic."""
    offsets = np.arange(_GRADIENT_WINDOW) - _GRADIENT_WINDOW // 2
    return np.linalg.pinv(np.vander(offsets, 4, increasing=True))[1]


def _compute_spirality(image: Image, ellipse: Ellipse, radius: float, psf_sigma: float) -> float:
    """Return σψ = sqrt(-2 ln |mean exp(iψ)|), for directions ψ (mod π) of the strong gradients.

    The galaxy is deprojected and resampled to polar coordinates from `psf_sigma` to √2 Rp. A smooth
    galaxy has only radial gradients, so σψ is near 0. Arms and bars add azimuthal gradients.
    """
    outer_radius = math.sqrt(2) * radius
    if outer_radius < 2 * psf_sigma:
        return math.nan
    if radius > _MAX_UNSMOOTHED_RADIUS_PX:
        image = smooth_gaussian(image, radius / _RING_COUNT)
    polar = _resample_to_polar(image, ellipse, psf_sigma, outer_radius)
    taps = _compute_gradient_taps()
    radial = correlate1d(polar, taps, axis=0, mode="nearest").ravel()
    azimuthal = correlate1d(polar, taps, axis=1, mode="wrap").ravel()
    norm = np.sqrt(radial * radial + azimuthal * azimuthal)
    is_strong = norm > estimate_median_and_sigma(norm)[0]
    if not is_strong.any():
        return math.nan
    radial, azimuthal = radial[is_strong] / norm[is_strong], azimuthal[is_strong] / norm[is_strong]
    resultant_length = math.hypot(np.abs(radial).mean(), (azimuthal * np.sign(radial)).mean())
    return math.sqrt(-2 * math.log(min(max(resultant_length, 1e-9), 1)))


@kernel
def _resample_to_polar(
    image: Image, ellipse: Ellipse, inner_radius: float, outer_radius: float
) -> Image:
    """Return (ring, angle) samples, with 0 outside the image."""
    polar = np.empty((_RING_COUNT, _DIRECTIONS.size), f32)
    for ring in range(_RING_COUNT):
        radius = inner_radius + (outer_radius - inner_radius) * ring / (_RING_COUNT - 1)
        samples = sample_ring(image, ellipse, radius, _DIRECTIONS)
        for k in range(samples.size):
            polar[ring, k] = 0.0 if math.isnan(samples[k]) else samples[k]
    return polar

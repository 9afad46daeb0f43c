"""The detection image: a weighted sum of all bands, with zero sky level and unit noise."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.core.bands import BANDS
from splusdist.kernels.image.filters import compute_gaussian_taps, smooth_gaussian
from splusdist.kernels.image.noise import SkyStatistics, estimate_median_and_sigma, measure_sky
from splusdist.kernels.jit import Image, Vector, f32, kernel

FINE_SIGMA_PX = 1.0  # the smoothing for peaks
COARSE_SIGMA_PX = 3.0  # the smoothing for faint tails

# A typical galaxy's S/N in each band at survey depth, relative to r.
GALAXY_SIGNAL = dict(
    zip(BANDS, (0.15, 0.1, 0.07, 0.1, 0.13, 0.65, 0.3, 1.0, 0.95, 0.95, 0.6, 0.6), strict=True)
)

# The estimates for one band.
_SAMPLE_SIZE = 3000
_NOISE_LAG_PX = 4
_CORE_RADIUS_PX = 4
_MIN_VARYING_FRACTION = 0.2  # of pixel pairs: below it, the band is noise-free
_MEDIAN_DIFFERENCE_PER_SIGMA = 0.954  # median |a - b| of two unit Gaussian variables
_MIN_RELATIVE_SIGMA = 1e-3  # of the central signal: the noise assumed for a noise-free band

# The weighted sum.
_BASE_SNR = 0.3  # gives weight to a band with only a tail, or with no central signal
_MAX_VALUE = 1e15
_MIN_COVERAGE = 0.25  # of the total variance
_FILL_SIGMAS_PX = (1.5, 6.0)
_MIN_FILL_COVERAGE = 0.15

# Its sky.
_CORRELATED_NOISE_FACTOR = 1.2
_SKY_RANGE_SIGMAS = 4.3  # above the 10th percentile of the coarsely smoothed image
_MIN_SKY_PIXELS = 500
_MIN_SKY_SIGMA, _MAX_SKY_SIGMA = 0.3, 1.5  # a value outside this range is unreliable


def sort_bands_by_depth(bands: Sequence[str], sky_sigma: Vector) -> list[int]:
    """Return band indices in descending order of a typical galaxy's S/N, with empty bands last."""
    depths = [GALAXY_SIGNAL[band] for band in bands] * (sky_sigma > 0)
    return np.argsort(-depths, kind="stable").tolist()


class DetectionImage(NamedTuple):
    """The result of `build_detection_image`."""

    image: Image  # with missing pixels interpolated
    sky: SkyStatistics  # of `image`
    weights: Vector  # image = Σ weights × bands, minus a constant

    def compute_smoothed_noise(self, sigma: float) -> float:
        """Return the noise after smoothing by a Gaussian of `sigma` pixels."""
        # The variance factor of one axis equals the standard deviation factor of both.
        return self.sky.compute_variance_factor(compute_gaussian_taps(sigma))


def build_detection_image(planes: np.ndarray, bands: Sequence[str] = ()) -> DetectionImage | None:
    """Sum (band, y, x) `planes`, weighted by S/N; return None if none has usable pixels.

    The S/N is a typical galaxy's if `bands` names the planes, and otherwise the central source's.
    """
    levels, sigmas, signals = np.array([_estimate_band_statistics(plane) for plane in planes]).T
    is_usable = sigmas > 0
    if not is_usable.any():
        return None
    sigmas[~is_usable] = np.inf
    snrs = [GALAXY_SIGNAL[band] for band in bands] or np.maximum(signals / sigmas, 0) + _BASE_SNR
    weights = is_usable * snrs
    weights /= np.linalg.norm(weights)
    image = compute_weighted_sum(planes, levels, weights / sigmas, weights**2)
    _fill_holes(image)

    # The median is biased high if a galaxy fills the frame, so select the darkest regions.
    coarse = smooth_gaussian(image, COARSE_SIGMA_PX)
    coarse_noise = _CORRELATED_NOISE_FACTOR / (2 * math.sqrt(math.pi) * COARSE_SIGMA_PX)
    sample = coarse[4:-4:3, 4:-4:3] if min(coarse.shape) > 16 else coarse
    lowest_decile = float(np.sort(sample, axis=None)[sample.size // 10])
    sky_mask = (coarse < lowest_decile + _SKY_RANGE_SIGMAS * coarse_noise) & (image != 0)
    sky = measure_sky(image, sky_mask)
    is_reliable = sky.pixel_count > _MIN_SKY_PIXELS and _MIN_SKY_SIGMA < sky.sigma < _MAX_SKY_SIGMA
    sigma = sky.sigma if is_reliable else 1.0
    image -= f32(sky.level)
    image *= f32(1 / sigma)
    return DetectionImage(image, sky._replace(level=0.0, sigma=1.0), weights / sigmas / sigma)


def _estimate_band_statistics(plane: np.ndarray) -> tuple[float, float, float]:
    """Return the median, the noise and the mean central excess; zeros for an unusable band."""
    ny, nx = plane.shape
    step = max(int(math.sqrt(plane.size / _SAMPLE_SIZE)), 1)
    with np.errstate(invalid="ignore", over="ignore"):
        sample = plane[::step, ::step].astype(float)
        # Differences measure the noise even if the galaxy leaves no sky.
        lagged = plane[::step, _NOISE_LAG_PX::step]
        differences = np.abs(lagged - sample[:, : lagged.shape[1]]).ravel()
    differences, sample = differences[np.isfinite(differences)], sample[np.isfinite(sample)]
    if differences.size == 0:
        return 0.0, 0.0, 0.0
    level = estimate_median_and_sigma(sample)[0]
    core = plane[
        max(ny // 2 - _CORE_RADIUS_PX, 0) : (ny + 1) // 2 + _CORE_RADIUS_PX,
        max(nx // 2 - _CORE_RADIUS_PX, 0) : (nx + 1) // 2 + _CORE_RADIUS_PX,
    ]
    core = core[np.isfinite(core)]
    signal = float(core.mean(dtype=float)) - level if core.size else 0.0
    nonzero_differences = differences[differences > 0]  # excludes constant margins
    sigma = 0.0
    if nonzero_differences.size > _MIN_VARYING_FRACTION * differences.size:
        sigma = estimate_median_and_sigma(nonzero_differences)[0] / _MEDIAN_DIFFERENCE_PER_SIGMA
    return level, max(sigma, _MIN_RELATIVE_SIGMA * abs(signal)), signal


@kernel
def compute_weighted_sum(
    planes: np.ndarray, levels: Vector, weights: Vector, variance_fractions: Vector
) -> Image:
    """Compute Σ weights × (planes - levels), renormalised to equal noise where bands are missing.

    Parameters
    ----------
    planes
        (band, y, x) pixels, NaN where missing.
    variance_fractions
        (band,) contributions to the variance of the sum, which add to 1. A pixel is NaN if its
        available bands contribute at most 0.25.
    """
    _, ny, nx = planes.shape
    image, coverage = np.zeros((ny, nx), f32), np.empty(nx, f32)
    for y in range(ny):
        row = image[y]
        coverage[:] = 0
        for band in range(weights.size):
            values, level, weight = planes[band, y], levels[band], weights[band]
            fraction = f32(variance_fractions[band])
            for x in range(nx):
                value = f32((values[x] - level) * weight)
                is_valid = abs(value) < f32(_MAX_VALUE)
                row[x] += value if is_valid else f32(0)
                coverage[x] += fraction if is_valid else f32(0)
        for x in range(nx):
            row[x] = row[x] / np.sqrt(coverage[x]) if coverage[x] > _MIN_COVERAGE else f32(np.nan)
    return image


def _fill_holes(image: Image) -> None:
    """Replace NaN in place by a local mean, so that a bad column does not split a galaxy."""
    holes = np.isnan(image)
    if not holes.any():
        return
    image[holes] = 0
    valid_mask, original = ~holes, image.copy()
    for sigma in _FILL_SIGMAS_PX:
        coverage = smooth_gaussian(valid_mask, sigma)
        fill_mask = holes & (coverage > _MIN_FILL_COVERAGE)
        image[fill_mask] = smooth_gaussian(original, sigma)[fill_mask] / coverage[fill_mask]
        holes &= ~fill_mask

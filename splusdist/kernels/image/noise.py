"""The level, standard deviation and autocorrelation of the sky."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.jit import Image, Mask, Vector, f32, kernel

MAX_LAG = 3  # resampling correlates pixels up to this separation
_SIGNAL_LAG = 6  # covariance at this lag is due to sources, not noise
_CLIP_SIGMAS = 4.0
_WHITE_AUTOCORRELATION = np.array([0.0] * MAX_LAG + [1.0] + [0.0] * MAX_LAG)
_ONE_SIGMA_QUANTILE = 0.1587
_SAMPLE_SIZE = 4096
_MAX_UNSAMPLED_PIXELS = 16384
# The autocorrelation is measured only with enough pixels, and little enough source covariance.
_MIN_CORRELATION_PIXELS = 500
_MIN_VARIANCE_RATIO = 5


class SkyStatistics(NamedTuple):
    """The sky's level and noise, in the unit of the image."""

    level: float
    sigma: float
    autocorrelation: Vector  # along either axis, at lags -MAX_LAG to MAX_LAG
    pixel_count: int

    @property
    def correlation(self) -> float:
        """The variance of a sum of many pixels, relative to that of independent pixels."""
        return float(self.autocorrelation.sum()) ** 2

    @property
    def level_error(self) -> float:
        """The standard error of `level`."""
        return self.sigma * math.sqrt(self.correlation / max(self.pixel_count, 1))

    def compute_covariance_factor(self, taps: Vector) -> float:
        """Return Σ taps × autocorrelation along one axis, for an odd number of centred `taps`."""
        return float(np.convolve(taps, self.autocorrelation)[taps.size // 2 + MAX_LAG])

    def compute_variance_factor(self, taps: Vector) -> float:
        """Return the factor by which filtering with `taps` along one axis scales the variance."""
        return self.compute_covariance_factor(np.correlate(taps, taps, "full"))


def estimate_median_and_sigma(values: np.ndarray) -> tuple[float, float]:
    """Return the median of 1-D `values`, and σ from the lower tail, which sources do not affect.

    Large inputs are subsampled.
    """
    sample = np.sort(values[:: values.size // _SAMPLE_SIZE | 1])
    last_index = sample.size - 1
    median = float(sample[last_index // 2] + sample[(last_index + 1) // 2]) / 2
    return median, median - float(sample[round(_ONE_SIGMA_QUANTILE * last_index)])


@kernel
def _compute_clipped_covariances(
    image: Image, sky_mask: Mask, centre: float, max_deviation: float
) -> tuple:
    """Return the clipped mean, covariances at lags 0 to MAX_LAG and _SIGNAL_LAG, and a count."""
    values, is_sky, nx = image.reshape(-1), sky_mask.reshape(-1), image.shape[1]
    weights, deviations = np.empty(values.size, f32), np.empty(values.size, f32)
    count = total = 0.0
    for i in range(values.size):
        deviation = values[i] - f32(centre)
        is_valid = is_sky[i] & (abs(deviation) <= f32(max_deviation))
        weights[i], deviations[i] = f32(is_valid), deviation if is_valid else f32(0)
        count += weights[i]
        total += deviations[i]
    mean = total / max(count, 1.0)
    covariances = np.zeros(MAX_LAG + 2)
    for index in range(MAX_LAG + 2):
        lag = index if index <= MAX_LAG else _SIGNAL_LAG
        product_sum = pair_count = f32(0)
        for stride in (1, nx):
            lagged_deviations, lagged_weights = deviations[lag * stride :], weights[lag * stride :]
            for i in range(lagged_deviations.size):
                product_sum += deviations[i] * lagged_deviations[i]
                pair_count += weights[i] * lagged_weights[i]
        covariances[index] = product_sum / max(float(pair_count), 1.0) - mean**2
    return centre + mean, covariances, int(count)


def measure_sky(image: Image, sky_mask: Mask) -> SkyStatistics:
    """Measure the pixels in `sky_mask`, clipped at 4σ. The statistics are zero if it is empty.

    The values of `image` must be of order one, so that their squares fit a float32.
    """
    if image.size > _MAX_UNSAMPLED_PIXELS:
        sample = image[::2, ::2][sky_mask[::2, ::2]]
    else:
        sample = image[sky_mask]
    if sample.size == 0:
        return SkyStatistics(0.0, 0.0, _WHITE_AUTOCORRELATION, 0)
    median, sigma = estimate_median_and_sigma(sample)
    level, covariances, pixel_count = _compute_clipped_covariances(
        image, sky_mask, median, _CLIP_SIGMAS * sigma
    )
    variance, signal_variance = max(covariances[0], 0.0), max(covariances[-1], 0.0)
    if pixel_count < _MIN_CORRELATION_PIXELS or variance <= _MIN_VARIANCE_RATIO * signal_variance:
        return SkyStatistics(level, math.sqrt(variance), _WHITE_AUTOCORRELATION, pixel_count)
    noise_variance = variance - signal_variance
    one_sided = (covariances[: MAX_LAG + 1] - signal_variance) / noise_variance
    autocorrelation = np.concatenate([one_sided[:0:-1], one_sided])
    if autocorrelation.sum() < 1:  # resampling never reduces the noise of a sum
        autocorrelation = _WHITE_AUTOCORRELATION
    return SkyStatistics(level, math.sqrt(noise_variance), autocorrelation, pixel_count)

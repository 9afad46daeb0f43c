"""Validation of a user-supplied noise estimate against the pixels."""

import math

import numpy as np

from splusdist.core.errors import InputError
from splusdist.kernels.image.noise import estimate_median_and_sigma, measure_sky
from splusdist.kernels.jit import Mask, f32

MAX_SIGMA_RATIO = 2  # between supplied and measured noise, in either direction
MIN_SAMPLE_COUNT = 100
MAX_SAMPLE_ROWS = 64
LAG_PX = 4  # resampling correlates only pixels that are closer than this
NOISE_FREE_LEVEL = 1e-4  # of the peak: above the ringing of a model rendered by FFT
_MEDIAN_TO_SIGMA = 1.4826 / math.sqrt(6)  # for the absolute second difference of Gaussian noise


def compute_second_differences(values: np.ndarray) -> np.ndarray:
    """Return 2 v[x] - v[x - LAG_PX] - v[x + LAG_PX] along the last axis, without its ends."""
    return 2 * values[..., LAG_PX:-LAG_PX] - values[..., : -2 * LAG_PX] - values[..., 2 * LAG_PX :]


def check_sigma(image: np.ndarray, sigma: np.ndarray | float, segment: Mask, mask: Mask) -> None:
    """Raise InputError if the sky's noise contradicts `sigma` by more than `MAX_SIGMA_RATIO`.

    The noise is measured from second differences, which cancel smooth signal. A noise-free
    model is not checked. Resampling lowers the scatter of single pixels but not that of sums, so
    `sigma` may describe either.

    Parameters
    ----------
    image
        (y, x) pixels, NaN where bad.
    sigma
        The standard deviation of a pixel in the unit of `image`, as a number or a (y, x) map.
    segment, mask
        (y, x), True on the galaxy and on pixels to ignore. The remaining pixels are the sky.
    """
    sigma = np.broadcast_to(sigma, image.shape)
    rows = np.s_[:: len(image) // MAX_SAMPLE_ROWS + 1]

    def select_sky(rows: slice) -> Mask:
        is_usable = np.isfinite(image[rows]) & (sigma[rows] > 0) & (sigma[rows] < np.inf)
        return is_usable & ~(segment[rows] | mask[rows])

    with np.errstate(invalid="ignore", over="ignore"):
        sample = np.where(select_sky(rows), image[rows].astype(float), np.nan)
        differences = compute_second_differences(sample)
        # Differences one lag apart have opposite signs in 73% of noise pairs, rarely otherwise.
        signs = np.sign(differences[:, LAG_PX:]) * np.sign(differences[:, :-LAG_PX])
    if int(np.sum(signs < 0)) < max(MIN_SAMPLE_COUNT, int(np.sum(signs > 0))):
        return
    is_valid = np.isfinite(differences)
    scatter = _MEDIAN_TO_SIGMA * abs(differences[is_valid])
    ratio = estimate_median_and_sigma(scatter / sigma[rows, LAG_PX:-LAG_PX][is_valid])[0]
    if ratio == 0 or 1 / MAX_SIGMA_RATIO <= ratio <= MAX_SIGMA_RATIO:  # 0: coarse quantisation
        return
    measured_sigma = float(np.median(scatter))
    if ratio < 1:
        peak = np.max(image, where=segment & np.isfinite(image), initial=0)
        if measured_sigma < NOISE_FREE_LEVEL * peak:
            return
        is_sky = select_sky(slice(None))
        sky = measure_sky(np.where(is_sky, image / measured_sigma, 0).astype(f32), is_sky)
        if ratio * math.sqrt(sky.correlation) >= 1 / MAX_SIGMA_RATIO:
            return
    raise InputError(
        f"sigma is {1 / ratio:.3g} times the noise measured in the sky pixels: it must be the "
        "standard deviation in the unit of image, not a variance or a weight"
    )

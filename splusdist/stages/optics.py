"""The instrumental response of a cube: the weights of its bands, and saturation."""

import math

import numpy as np
from scipy.ndimage import binary_fill_holes

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.core.spectra import compute_spectrum
from splusdist.kernels.image.regions import find_bounding_box
from splusdist.kernels.jit import Mask
from splusdist.kernels.segmentation import detection_image
from splusdist.kernels.segmentation.detection_image import GALAXY_SIGNAL
from splusdist.stores.cubes.cube import CubeInfo

_DEAD_PIXEL_SIGMAS = 15  # below the sky: a dead pixel or a sentinel value, not noise
_TYPICAL_FLUXES = compute_spectrum(NANOMAGGY_ZERO_POINT, redness=0.7)[0]
_SATURATION_SNR = 2000  # a fifth of the survey's saturation level in r
# Resampling and coadding smooth a saturated core, so it stays below the header's level.
_SATURATION_FRACTION = 0.8
_PEAK_RADIUS_PX, _MAX_CORE_RADIUS_PX = 2, 30


def compute_detection_weights(cube: CubeInfo) -> np.ndarray:
    """Return the (band,) weights of a sum with unit noise; 0 for an unexposed band."""
    signals = np.array([GALAXY_SIGNAL[band] for band in cube.bands]) * (cube.sky_sigma > 0)
    return np.nan_to_num(signals / (math.hypot(*signals) or 1) / cube.sky_sigma)


def sort_bands_by_depth(cube: CubeInfo) -> list[int]:
    """Return the band indices, deepest first.

    The first, which is r if present, is the reference for the magnitude limit and the seeing.
    """
    return detection_image.sort_bands_by_depth(cube.bands, cube.sky_sigma)


def compute_snr_image(cube: CubeInfo, window: np.ndarray) -> np.ndarray:
    """Return the deepest band of a (band, y, x) window over its sky σ; 0 where it is missing."""
    band = sort_bands_by_depth(cube)[0]
    return np.nan_to_num(window[band] / np.float32(cube.sky_sigma[band]))


def get_typical_spectrum(cube: CubeInfo) -> np.ndarray:
    """Return a typical galaxy's pixel value in each band, up to a common factor."""
    if cube.calibrated:
        return np.array([_TYPICAL_FLUXES[band] for band in cube.bands])
    return np.array([GALAXY_SIGNAL[band] for band in cube.bands]) * cube.sky_sigma


def measure_saturated_radius(cube: CubeInfo, window: np.ndarray, y: int, x: int) -> float:
    """Return the radius in pixels of the saturated core at (y, x) of a (band, y, x) window, or 0.

    The core includes a masked hole in a peak above `_SATURATION_SNR`, and the top of such a peak
    if the saturation level is unknown.
    """

    def crop_window(radius: int) -> np.ndarray:
        return window[:, max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1]

    peak = crop_window(_PEAK_RADIUS_PX)
    band = sort_bands_by_depth(cube)[0]
    threshold = _SATURATION_SNR * cube.sky_sigma[band]
    if not find_saturated_pixels(cube, peak).any() and (peak[band] < threshold).all():
        return 0.0
    cutout = crop_window(_MAX_CORE_RADIUS_PX)
    is_core, image = find_saturated_pixels(cube, cutout).any(axis=0), cutout[band]
    is_core |= fill_saturated_cores(cube, cutout.copy())
    if np.isnan(cube.saturation[band]):
        level = np.fmax.reduce(_SATURATION_FRACTION * image, axis=None, initial=threshold)
        is_core |= image > level
    return math.sqrt(np.count_nonzero(is_core) / math.pi)


def remove_defects(cube: CubeInfo, window: np.ndarray) -> Mask:
    """Set dead pixels to NaN and fill masked stellar cores in place; return the cores' mask."""
    for plane, sigma in zip(window, cube.sky_sigma.tolist(), strict=True):
        np.copyto(plane, np.nan, where=plane < -_DEAD_PIXEL_SIGMAS * sigma)
    return fill_saturated_cores(cube, window)


def fill_saturated_cores(cube: CubeInfo, window: np.ndarray) -> Mask:
    """Fill the masked cores of stars with each band's maximum, in place; return the (y, x) mask."""
    band = sort_bands_by_depth(cube)[0]
    is_bright = window[band] > _SATURATION_SNR * cube.sky_sigma[band]
    is_hole = np.zeros_like(is_bright)
    if is_bright.any() and np.isnan(window[band][box := find_bounding_box(is_bright)]).any():
        is_hole[box] = binary_fill_holes(is_bright[box]) & np.isnan(window[band][box])
        window[:, is_hole] = np.fmax.reduce(window[:, is_bright], axis=1, keepdims=True)
    return is_hole


def find_saturated_pixels(cube: CubeInfo, window: np.ndarray) -> np.ndarray:
    """Return the mask of the saturated pixels in a (band, y, x) window."""
    return window > _SATURATION_FRACTION * cube.saturation[:, None, None]

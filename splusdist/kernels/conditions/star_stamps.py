"""Selecting the candidate PSF stars of an image, and cutting their stamps in every band."""

import math

import numpy as np
from scipy.ndimage import binary_dilation, maximum_filter, minimum_filter

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.filters import bin_image
from splusdist.kernels.image.rings import compute_ring_median
from splusdist.kernels.jit import Image, Mask, Vector, kernel

_CELL_PX = 8
_MIN_CELL_SIGMAS = 0.7  # of a cell's mean above its surroundings
_MIN_PEAK_SIGMAS = 15.0
_MAX_PEAK_SIGMAS = 2000.0  # if the saturation level is unknown
_MAX_SATURATION_FRACTION = 0.6
_MIN_ADJACENT_FRACTION = 0.15  # of the peak, along both axes: less for a cosmic ray
_MAX_WING_FRACTION = 0.2  # of the peak, at half of the stamp's radius: more for a galaxy
# A neighbour's pixel exceeds this multiple of the median at a smaller radius, plus the noise.
_NEIGHBOUR_FACTOR, _NEIGHBOUR_SIGMAS = 1.6, 4.0
_CORE_RADIUS_PX = 2
_MAX_MASKED_FRACTION = 0.4


def cut_star_stamps(
    window: np.ndarray, band: int, sigmas: Vector, saturations: Vector, radius: int, max_count: int
) -> tuple[Vector, np.ndarray]:
    """Cut out the brightest compact sources that are unsaturated and nearly isolated.

    Parameters
    ----------
    window
        float32 (band, y, x) pixels, with any sky level.
    band
        The index of the band that is searched.
    sigmas, saturations
        (band,) noise and saturation level, NaN if unknown.
    radius, max_count
        The half-width of a stamp in pixels, and the maximum number of stamps.

    Returns
    -------
    positions : np.ndarray
        (n, 2) x and y of the peak pixels, each at index `radius` of its stamp.
    stamps : np.ndarray
        (n, band, 2 `radius`, 2 `radius`) in units of `sigmas`, minus the level of the border. They
        are NaN on neighbours, and throughout a band in which the source is saturated.
    """
    max_peaks = np.where(np.isnan(saturations), _MAX_PEAK_SIGMAS * sigmas, np.inf)
    max_levels = np.nan_to_num(_MAX_SATURATION_FRACTION * saturations, nan=np.inf)
    image, sigma = window[band], float(sigmas[band])
    cells = bin_image(image, _CELL_PX)
    floors = minimum_filter(np.nan_to_num(cells, nan=np.inf), 5)
    is_peak = cells == maximum_filter(np.nan_to_num(cells, nan=-np.inf), 3)
    is_peak &= cells > floors + _MIN_CELL_SIGMAS * sigma
    peaks = _measure_peaks(image, np.ascontiguousarray(np.argwhere(is_peak)), radius)
    peaks = peaks[(peaks[:, 2] > _MIN_PEAK_SIGMAS * sigma) & (peaks[:, 2] < max_peaks[band])]
    peaks = peaks[image[peaks[:, 1].astype(int), peaks[:, 0].astype(int)] < max_levels[band]]

    positions: list[tuple[int, int]] = []
    stamps, core = [], slice(radius - _CORE_RADIUS_PX, radius + _CORE_RADIUS_PX + 1)
    for x, y in peaks[np.argsort(-peaks[:, 2], kind="stable"), :2].astype(int).tolist():
        stamp = window[:, y - radius : y + radius, x - radius : x + radius].copy()
        is_neighbour = _find_neighbours(stamp[band], sigma)
        if is_neighbour.any():
            is_neighbour = binary_dilation(is_neighbour, iterations=2)
        is_crowded = is_neighbour[core, core].any() or is_neighbour.mean() > _MAX_MASKED_FRACTION
        if is_crowded or (x, y) in positions:
            continue
        maxima = stamp[:, core, core].max(axis=(1, 2))  # NaN if the core is incomplete
        stamp[:, is_neighbour] = np.nan
        borders = _measure_borders(stamp)
        stamp[~((maxima < max_levels) & (maxima - borders < max_peaks) & (sigmas > 0))] = np.nan
        stamps.append((stamp - borders[:, None, None]) / sigmas[:, None, None])
        positions.append((x, y))
        if len(positions) == max_count:
            break
    stamp_shape = -1, len(window), 2 * radius, 2 * radius
    return np.array(positions, float).reshape(-1, 2), np.array(stamps, "f4").reshape(stamp_shape)


def _measure_borders(stamp: np.ndarray) -> Vector:
    """Return the level of each band at the border of a (band, y, x) stamp."""
    radius = stamp.shape[1] // 2
    centre = Ellipse(float(radius), float(radius))
    return np.array([compute_ring_median(plane, centre, radius - 1.5) for plane in stamp])


@kernel
def _measure_peaks(image: Image, cell_indices: np.ndarray, radius: int) -> Vector:
    """Return the x, y and height of the maximum in each cell; the height is 0 unless star-like."""
    ny, nx = image.shape
    peaks = np.zeros((cell_indices.shape[0], 3))
    for index in range(cell_indices.shape[0]):
        y0, x0 = cell_indices[index, 0] * _CELL_PX, cell_indices[index, 1] * _CELL_PX
        y, x, peak = 0, 0, -np.inf
        for j in range(max(y0 - 1, 0), min(y0 + _CELL_PX + 1, ny)):
            for i in range(max(x0 - 1, 0), min(x0 + _CELL_PX + 1, nx)):
                if image[j, i] > peak:
                    y, x, peak = j, i, image[j, i]
        if not (radius <= y < ny - radius and radius <= x < nx - radius):
            continue
        centre = Ellipse(float(x), float(y), 1.0, 0.0)
        level = compute_ring_median(image, centre, radius - 1.5)
        along_x = (image[y, x - 1] + image[y, x + 1]) / 2 - level
        along_y = (image[y - 1, x] + image[y + 1, x]) / 2 - level
        wing, height = compute_ring_median(image, centre, radius / 2) - level, peak - level
        min_adjacent = _MIN_ADJACENT_FRACTION * height
        if along_x > min_adjacent and along_y > min_adjacent and wing < _MAX_WING_FRACTION * height:
            peaks[index, 0], peaks[index, 1], peaks[index, 2] = x, y, height
    return peaks


@kernel
def _find_neighbours(stamp: Image, sigma: float) -> Mask:
    """Return the pixels that are too bright for a profile that declines from the stamp's centre."""
    radius = stamp.shape[0] // 2
    centre, profile = Ellipse(float(radius), float(radius), 1.0, 0.0), np.empty(radius - 1)
    for r in range(profile.size):
        profile[r] = compute_ring_median(stamp, centre, float(r))
    is_neighbour = np.empty(stamp.shape, np.bool_)
    for y in range(stamp.shape[0]):
        for x in range(stamp.shape[1]):
            r = min(max(round(math.hypot(y - radius, x - radius)) - 2, 0), profile.size - 1)
            limit = _NEIGHBOUR_FACTOR * max(profile[r] - profile[-1], 0.0)
            is_neighbour[y, x] = stamp[y, x] - profile[-1] > limit + _NEIGHBOUR_SIGMAS * sigma
    return is_neighbour

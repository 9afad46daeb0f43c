"""Satellite trails and transients. Bands are exposed in sequence, so these are in one band only."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.filters import bin_image
from splusdist.kernels.jit import Image, Mask, Vector, f32, kernel

# The binned image.
_CELLS_PER_AXIS = 32
_MIN_CELL_SIZE_PX = 4
_MIN_IMAGE_SIZE_PX = 16 * _MIN_CELL_SIZE_PX
_MAX_CELL_SNR = 3.0  # clipping prevents a few bright cells from forming a line
_MAX_OTHER_BANDS_SNR, _MAX_OTHER_BANDS_FRACTION = 2.5, 0.1

# The Radon transform.
_ANGLES = np.arange(64) * np.pi / 64
_MIN_LINE_CELLS = 12
_MIN_LINE_SNR = 7.0

# The transverse profile, at full resolution.
_PROFILE_HALF_WIDTH_CELLS = 6
_MAX_RIDGE_OFFSET_CELLS = 1.5
_MIN_STRIP_PIXELS = 8
_BACKGROUND_PERCENTILE = 35
_MIN_RIDGE_SNR = 3.5
_MEDIAN_ERROR_FACTOR = 1.25  # the standard error of a median over that of a mean
_EDGE_LEVEL = 0.25  # in units of the pixel noise
_MIN_END_RATIO, _MAX_END_RATIO = 0.2, 5  # of the ridge's heights at its two ends

# Transients.
_MIN_FINITE_FRACTION = 0.8
_MIN_COUNTERPART_SNR, _MIN_COUNTERPART_SNR_FRACTION = 6, 0.3
_UPPER_LIMIT_SIGMAS = 6  # 3σ, with the errors doubled for correlated noise
_MAX_COUNTERPART_FLUX_FRACTION = 0.15


class Ridge(NamedTuple):
    """The peak of a trail's transverse profile. Lengths are in pixels."""

    offset: float
    half_width: float
    height: float


def erase_trails(pixels: np.ndarray, sky_sigma: Vector, typical_flux: Vector) -> None:
    """Set each satellite trail to NaN, in the band that contains it.

    Parameters
    ----------
    pixels
        (band, y, x) sky-subtracted pixels, modified in place.
    sky_sigma
        (band,) noise of a pixel.
    typical_flux
        (band,) flux of a typical galaxy, which normalises the bands for comparison.
    """
    cell_size = max(max(pixels.shape[1:]) // _CELLS_PER_AXIS, _MIN_CELL_SIZE_PX)
    if np.count_nonzero(sky_sigma > 0) < 2 or min(pixels.shape[1:]) < _MIN_IMAGE_SIZE_PX:
        return
    cells = np.stack([bin_image(plane, cell_size) for plane in pixels])
    cells = cells / typical_flux.astype(f32)[:, None, None]
    cell_snr = _compute_single_band_snr(cells, np.nan_to_num(cell_size * typical_flux / sky_sigma))
    line_snrs, angle_indices, offsets = _find_strongest_lines(cell_snr, _ANGLES)
    for band in np.flatnonzero(line_snrs > _MIN_LINE_SNR):
        image = pixels[band] / f32(sky_sigma[band])
        angle, offset = _ANGLES[angle_indices[band]], offsets[band] * cell_size
        pixels[band][_find_trail_mask(image, angle, offset, cell_size)] = np.nan


def is_transient(
    pixels: np.ndarray, source_mask: Mask, sky_sigma: Vector, typical_flux: Vector
) -> bool:
    """Return whether a source is in one band only, like a trail's end, a glint or an asteroid.

    `source_mask` selects its pixels. The other parameters are those of `erase_trails`.
    """
    values = pixels[:, source_mask]
    is_usable = (np.isfinite(values).mean(axis=1) > _MIN_FINITE_FRACTION) & (sky_sigma > 0)
    if np.count_nonzero(is_usable) < 2:
        return False
    fluxes = np.nanmean(values[is_usable], axis=1) / typical_flux[is_usable]
    weights = values.shape[1] * (typical_flux / sky_sigma)[is_usable] ** 2
    snrs = fluxes * np.sqrt(weights)
    is_other = np.arange(fluxes.size) != snrs.argmax()
    other_flux = np.average(fluxes[is_other], weights=weights[is_other])
    other_error = weights[is_other].sum() ** -0.5
    min_snr = max(_MIN_COUNTERPART_SNR_FRACTION * snrs.max(), _MIN_COUNTERPART_SNR)
    if other_flux / other_error > min_snr:
        return False  # it is detected in the other bands, with unusual colours
    upper_limit = other_flux + _UPPER_LIMIT_SIGMAS * other_error
    return bool(upper_limit < _MAX_COUNTERPART_FLUX_FRACTION * fluxes[~is_other][0])


@kernel
def _compute_single_band_snr(cells: np.ndarray, inverse_sigma: Vector) -> np.ndarray:
    """Return the (y, x, band) clipped S/N of each cell; 0 if the other bands have a source too."""
    band_count, ny, nx = cells.shape
    snr, levels = np.zeros((ny, nx, band_count), f32), np.zeros(band_count)
    for band in range(band_count):  # the residual sky is the mean of the cells near zero
        total, count = 0.0, 1
        for value in cells[band].reshape(-1):
            if abs(value * inverse_sigma[band]) < 2 * _MAX_CELL_SNR:
                total, count = total + value, count + 1
        levels[band] = total / count
    for y in range(ny):
        for x in range(nx):
            weighted_sum = total_weight = 0.0
            for band in range(band_count):
                if math.isfinite(cells[band, y, x]):
                    weighted_sum += (cells[band, y, x] - levels[band]) * inverse_sigma[band] ** 2
                    total_weight += inverse_sigma[band] ** 2
            for band in range(band_count):
                flux, weight = cells[band, y, x] - levels[band], inverse_sigma[band] ** 2
                other_weight = total_weight - weight
                # The other bands must detect this band's flux (at least its 4σ) at over 2σ.
                is_constrained = other_weight * max(flux * flux, 16 / weight) > 4
                if math.isfinite(flux) and is_constrained:
                    other_flux = (weighted_sum - flux * weight) / other_weight
                    if other_flux < max(
                        _MAX_OTHER_BANDS_SNR / math.sqrt(other_weight),
                        _MAX_OTHER_BANDS_FRACTION * flux,
                    ):
                        snr[y, x, band] = min(
                            max(flux * inverse_sigma[band], -_MAX_CELL_SNR), _MAX_CELL_SNR
                        )
    return snr


@kernel
def _find_strongest_lines(
    cell_snr: np.ndarray, angles: Vector
) -> tuple[Vector, np.ndarray, Vector]:
    """Return the S/N, angle index and offset in cells of each band's best Radon-transform ridge."""
    ny, nx, band_count = cell_snr.shape
    max_offset = int(math.hypot(ny, nx) / 2) + 3
    line_count = 2 * max_offset + 1
    best_snrs, offsets = np.zeros(band_count), np.zeros(band_count)
    angle_indices = np.zeros(band_count, np.int64)
    sums, counts = np.empty((line_count, band_count), f32), np.empty(line_count, f32)
    for k in range(angles.size):
        cos, sin = math.cos(angles[k]), math.sin(angles[k])
        sums[:], counts[:] = 0, 0
        for y in range(ny):
            for x in range(nx):
                line = int((x - nx / 2 + 0.5) * cos + (y - ny / 2 + 0.5) * sin + max_offset + 0.5)
                counts[line] += 1
                for band in range(band_count):
                    sums[line, band] += cell_snr[y, x, band]
        for line in range(2, line_count - 2):
            if counts[line] >= _MIN_LINE_CELLS:
                scale = 1 / math.sqrt(counts[line])
                for band in range(band_count):
                    flank = max(min(sums[line - 2, band], sums[line + 2, band]), 0)
                    snr = (sums[line, band] - flank) * scale
                    if snr > best_snrs[band]:
                        best_snrs[band], angle_indices[band] = snr, k
                        offsets[band] = line - max_offset
    return best_snrs, angle_indices, offsets


def _find_trail_mask(image: Image, angle: float, offset: float, cell_size: int) -> Mask:
    """Return the pixels of the ridge near a line; none unless it is detected at both ends.

    A galaxy's H-alpha tail is also narrow and in one band, but is one-sided.
    """
    y, x = np.indices(image.shape) - (np.array(image.shape)[:, None, None] - 1) / 2
    transverse = x * math.cos(angle) + y * math.sin(angle) - offset
    longitudinal = y * math.cos(angle) - x * math.sin(angle)
    valid_mask = np.isfinite(image) & (np.abs(transverse) < _PROFILE_HALF_WIDTH_CELLS * cell_size)
    line_mask = valid_mask & (np.abs(transverse) <= cell_size)
    if not line_mask.any():
        return line_mask
    lower, upper = np.percentile(longitudinal[line_mask], [25, 75])
    end_masks = valid_mask & (longitudinal < lower), valid_mask & (longitudinal > upper)
    start, stop = (_find_ridge(image[mask], transverse[mask], cell_size) for mask in end_masks)
    if not (start and stop and _MIN_END_RATIO < start.height / stop.height < _MAX_END_RATIO):
        return np.zeros_like(line_mask)
    # t is 0 and 1 at the midpoints of the two ends.
    t = 0.5 + (longitudinal - (lower + upper) / 2) / (1.5 * (upper - lower))
    centre_line = start.offset + t * (stop.offset - start.offset)
    return np.abs(transverse - centre_line) <= max(start.half_width, stop.half_width) + 1


def _find_ridge(values: np.ndarray, transverse: np.ndarray, cell_size: int) -> Ridge | None:
    """Return the peak of the median profile across a line, or None if it is not significant."""
    if values.size < 16 * cell_size:
        return None
    offsets = np.arange(round(transverse.min()), round(transverse.max()) + 1)
    strips = [values[np.abs(transverse - offset) < 1] for offset in offsets]
    profile = np.array(
        [np.median(strip) if strip.size > _MIN_STRIP_PIXELS else np.nan for strip in strips]
    )
    profile -= np.nanpercentile(profile, _BACKGROUND_PERCENTILE)
    is_central = np.abs(offsets) <= _MAX_RIDGE_OFFSET_CELLS * cell_size
    heights = np.where(is_central, np.nan_to_num(profile), 0)
    peak = int(heights.argmax())
    if heights[peak] < _MIN_RIDGE_SNR * _MEDIAN_ERROR_FACTOR / math.sqrt(max(strips[peak].size, 1)):
        return None
    sky_indices = np.flatnonzero(~(profile > _EDGE_LEVEL))
    left = sky_indices[sky_indices < peak].max(initial=-1)
    right = sky_indices[sky_indices > peak].min(initial=offsets.size)
    return Ridge(offsets[0] + (left + right) / 2, (right - left) / 2, heights[peak])

"""The continuum in J0660, modelled as a weighted sum of a cube's broad bands."""

from typing import NamedTuple

import numpy as np
import sep

from splusdist.kernels.image.noise import estimate_median_and_sigma
from splusdist.kernels.image.three_filter import CONTINUUM_WEIGHTS, NARROW_BAND
from splusdist.stages.optics import find_saturated_pixels
from splusdist.stores.cubes.cube import Box, Cube

# Systematic errors, as fractions of the continuum.
ZERO_POINT_ERROR = 0.015  # 0.01 mag in each of three bands, and the curvature of the spectrum
_TWO_FILTER_ERROR = 0.04  # with r alone, a red object mimics an emitter
# The objects that scale r to J0660 are detected in a grid of tiles.
_TILE_SIZE_PX, _MAX_TILES_PER_AXIS = 384, 3
_DETECTION_SIGMA = 10
_APERTURE_RADIUS_ARCSEC = 4.0
_MIN_OBJECT_COUNT = 3


class ContinuumModel(NamedTuple):
    weights: dict[str, float]  # by band
    relative_error: float

    @property
    def is_three_filter(self) -> bool:
        return self.weights == CONTINUUM_WEIGHTS


def fit_continuum_model(cube: Cube) -> ContinuumModel | None:
    """Use r and i if they are calibrated; otherwise r, scaled to J0660 on bright objects.

    Return None if r or J0660 is missing, or if too few objects determine the scale.
    """
    exposed_bands = {
        band for band, sigma in zip(cube.bands, cube.sky_sigma, strict=True) if sigma > 0
    }
    if not {"r", NARROW_BAND} <= exposed_bands:
        return None
    if cube.calibrated and "i" in exposed_bands:
        return ContinuumModel(CONTINUUM_WEIGHTS, ZERO_POINT_ERROR)
    ratios = np.concatenate([_measure_flux_ratios(cube, box) for box in _select_tiles(cube)])
    if len(ratios) < _MIN_OBJECT_COUNT:
        return None
    scale, scatter = estimate_median_and_sigma(ratios)
    if not scale > 0:
        return None
    return ContinuumModel({"r": scale}, max(scatter / scale, _TWO_FILTER_ERROR))


def _select_tiles(cube: Cube) -> list[Box]:
    y_starts, x_starts = (_compute_tile_starts(length) for length in cube.shape)
    return [Box(y, y + _TILE_SIZE_PX, x, x + _TILE_SIZE_PX) for y in y_starts for x in x_starts]


def _compute_tile_starts(length_px: int) -> list[int]:
    tile_count = min(max(length_px // _TILE_SIZE_PX, 1), _MAX_TILES_PER_AXIS)
    centres = [int((index + 0.5) * length_px / tile_count) for index in range(tile_count)]
    return [centre - _TILE_SIZE_PX // 2 for centre in centres]


def _measure_flux_ratios(cube: Cube, box: Box) -> np.ndarray:
    """Return J0660 / r of the bright, unsaturated objects in `box`."""
    pixels = cube.read_window(box)
    band_indices = [cube.bands.index(band) for band in ("r", NARROW_BAND)]
    bad_mask = (np.isnan(pixels) | find_saturated_pixels(cube, pixels))[band_indices].any(axis=0)
    if bad_mask.all():
        return np.empty(0)
    broad, narrow = (
        np.where(bad_mask, 0, plane - np.median(plane[~bad_mask])) for plane in pixels[band_indices]
    )
    threshold = _DETECTION_SIGMA * float(cube.sky_sigma[band_indices[0]])
    objects = sep.extract(broad, threshold, deblend_cont=1.0)
    apertures = objects["x"], objects["y"], _APERTURE_RADIUS_ARCSEC / cube.pixel_scale
    broad_flux, _, flags = sep.sum_circle(broad, *apertures, mask=bad_mask)
    narrow_flux, _, _ = sep.sum_circle(narrow, *apertures, mask=bad_mask)
    is_valid = (flags == 0) & (broad_flux > 0)
    return narrow_flux[is_valid] / broad_flux[is_valid]

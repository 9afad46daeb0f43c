"""Fitting the sky of each band: as stiff as its cells allow, with extended sources masked.

Levels here are in units of the noise of one pixel.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import binary_erosion, distance_transform_edt

from splusdist.kernels.conditions.sky_spline import CELLS_PER_KNOT, SplineFitter
from splusdist.kernels.jit import Image, Mask, Vector, kernel

_MIN_SMOOTHING_CELLS = 1.5  # of the most flexible model
_SMOOTHING_STEP = 3.0  # between the models that are compared
# The selected model is this close to the most flexible one over most of the sky. A local
# difference may be a diffuse galaxy, so it is no reason to prefer the flexible model.
_MAX_MODEL_DIFFERENCE, _DIFFERENCE_QUANTILE = 0.03, 0.75
_MAX_LEVEL = 1e12  # beyond it a cell holds a sentinel value

_SOURCE_LEVEL = 0.7  # above the model
_GROWTH_FACTORS = (3.5, 2.5, 1.5, 1.0)  # of a source's radius; the first that leaves enough sky
_BORDER_GROWTH, _BORDER_CELLS = 2.0, 3  # the factor along the edge of the exposed sky
_MIN_SKY_FRACTION = 0.1
_MAX_MASK_ITERATIONS = 10
_MASK_TOLERANCE = 0.005  # the fraction of the cells that change in the last iteration
_MAX_SURVEY_RESIDUAL = 3.0  # in a patch that is filled by a source, a higher level is sky

_ROBUST_ITERATIONS = 2
_OUTLIER_SCALE = 3.5  # times the median absolute residual: 95% efficiency for Cauchy weights
_MIN_OUTLIER_SCALE = 0.05


def fit_sky(cells: Image, sigmas: Vector, band_order: Sequence[int]) -> Image:
    """Fit the sky model of every band.

    Parameters
    ----------
    cells
        (band, y, x) results of `measure_sky_cells`.
    sigmas
        (band,) noise of a pixel. A band without a positive value gets a sky of 0.
    band_order
        The band indices, deepest first. Sources are masked in the first that covers a region.

    Returns
    -------
    np.ndarray
        (band, y, x) coefficients for `subtract_splines`, in the unit of `cells`.
    """
    fitter = SplineFitter(cells.shape[1:])
    coefficients = np.zeros((len(cells), *fitter.coefficient_shape), np.float32)
    is_source, is_covered = np.zeros((2, *cells.shape[1:]), bool)
    is_filled = False
    for band in (band for band in band_order if sigmas[band] > 0):
        levels = cells[band].astype(float) / sigmas[band]
        is_valid = abs(levels) < _MAX_LEVEL
        if not is_valid.any():
            continue
        levels[~is_valid] = 0
        if (is_valid & ~is_covered).sum() > _MIN_SKY_FRACTION * is_valid.sum():
            band_mask, is_filled = _mask_sources(fitter, levels, is_valid)
            is_source |= band_mask & ~is_covered
            is_covered |= is_valid
        if not (is_sky := is_valid & ~is_source).any():
            continue
        # Curvature in a patch that a source fills is that of the source.
        fit = _fit_stiffest(fitter, levels, is_sky, allow_curvature=not is_filled)
        sky_levels = fitter.evaluate(fit)[is_sky]
        may_be_source = np.median(sky_levels) > 0 and sky_levels.max() < _MAX_SURVEY_RESIDUAL
        if not (is_filled and may_be_source):
            coefficients[band] = sigmas[band] * fit
    return coefficients


def _mask_sources(fitter: SplineFitter, levels: Vector, is_valid: Mask) -> tuple[Mask, bool]:
    """Return the mask of the sources and their outskirts, and whether those fill the patch.

    The model absorbs much of a giant galaxy at first. Its mask then grows with each fit.
    """
    mask, growth = np.zeros_like(is_valid), _GROWTH_FACTORS[0]
    is_interior = binary_erosion(is_valid, iterations=_BORDER_CELLS)
    for _ in range(_MAX_MASK_ITERATIONS):
        fit = _fit_stiffest(fitter, levels, is_valid & ~mask, allow_curvature=True)
        previous_mask, is_core = mask, is_valid & (levels - fitter.evaluate(fit) > _SOURCE_LEVEL)
        if not (is_valid & ~is_core).any():
            break
        depths = distance_transform_edt(is_core) - 0.5
        for growth in _GROWTH_FACTORS:
            mask = _paint_discs(np.where(is_core, growth * depths, -1.0))
            if (is_valid & ~mask).sum() > _MIN_SKY_FRACTION * is_valid.sum():
                break
        if growth == _GROWTH_FACTORS[0]:  # extrapolating a curved sky errs more than these wings
            mask &= is_interior | _paint_discs(np.where(is_core, _BORDER_GROWTH * depths, -1.0))
        if (mask != previous_mask).sum() <= _MASK_TOLERANCE * mask.sum():
            break
    return mask, growth < _GROWTH_FACTORS[0]


def _fit_stiffest(
    fitter: SplineFitter, levels: Vector, is_sky: Mask, allow_curvature: bool
) -> Vector:
    """Return the coefficients of the stiffest model that describes the cells in `is_sky`."""
    smoothing_cells = max(levels.shape) * _SMOOTHING_STEP  # a plane
    min_smoothing_cells = _MIN_SMOOTHING_CELLS if allow_curvature else smoothing_cells
    coefficients = np.full(fitter.coefficient_shape, np.median(levels[is_sky]))
    model = flexible_model = fitter.evaluate(coefficients)
    for _ in range(_ROBUST_ITERATIONS):
        weights = _compute_robust_weights(levels - flexible_model, is_sky)
        flexible = fitter.fit(levels, weights, min_smoothing_cells)
        flexible_model = fitter.evaluate(flexible)
    # The flexible model's own noise is no reason to prefer it.
    noise_variance = np.average((levels - flexible_model) ** 2, weights=weights)
    max_variance = _MAX_MODEL_DIFFERENCE**2 + 2 * noise_variance / CELLS_PER_KNOT**2
    while np.quantile((model - flexible_model)[is_sky] ** 2, _DIFFERENCE_QUANTILE) > max_variance:
        if smoothing_cells <= min_smoothing_cells:
            return flexible
        weights = _compute_robust_weights(levels - model, is_sky)
        coefficients = fitter.fit(levels, weights, smoothing_cells)
        model, smoothing_cells = fitter.evaluate(coefficients), smoothing_cells / _SMOOTHING_STEP
    return coefficients


def _compute_robust_weights(residuals: Vector, is_used: Mask) -> Vector:
    """Return Cauchy weights, which are 0 outside `is_used`."""
    scale = max(_OUTLIER_SCALE * np.median(abs(residuals[is_used])), _MIN_OUTLIER_SCALE)
    return is_used / (1 + (residuals / scale) ** 2)


@kernel
def _paint_discs(radii: Vector) -> Mask:
    """Return the union of discs with these (y, x) `radii`, by a chamfer distance in two passes."""
    ny, nx = radii.shape
    for step in (1, -1):
        for j in range(ny):
            y = j if step > 0 else ny - 1 - j
            for i in range(nx):
                x = i if step > 0 else nx - 1 - i
                for dy, dx in ((0, 1), (1, -1), (1, 0), (1, 1)):
                    v, u = y - step * dy, x - step * dx
                    if 0 <= v < ny and 0 <= u < nx:
                        radii[y, x] = max(radii[y, x], radii[v, u] - math.sqrt(dy + dx * dx))
    return radii >= 0

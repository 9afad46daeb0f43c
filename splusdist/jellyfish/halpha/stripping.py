"""The signature of ram-pressure stripping: one-sided line emission where the continuum is faint."""

import math

import numpy as np
from scipy.ndimage import convolve1d, maximum_filter

from splusdist.jellyfish.halpha.line_images import LineImages
from splusdist.kernels.image.filters import smooth_gaussian

BRIGHT_CONTINUUM_SIGMA = 3.5  # per pixel: about 22 mag/arcsec² at the survey's depth
_SECTOR_COUNT = 36
_WEDGE_PROFILE = np.array([0.35, 0.8, 1.0, 0.8, 0.35])  # sector weights, with a FWHM of 35°
_CORE_RADIUS_R90 = 0.5
_INNER_TAPER_R90, _OUTER_TAPER_R90 = (0.3, 0.8), (0.9, 2.2)
_MIN_GALAXY_WEIGHT = 0.15  # within the disc and tail masks
_OUTSIDE_WEIGHT_FACTOR = 0.6  # outside them


def measure_stripping(images: LineImages) -> tuple[float, complex]:
    """Find the wedge with the most significant excess of line emission.

    Tides move stars together with gas, so each pixel's continuum, scaled by the core's ratio of
    line to continuum, is subtracted. So is the mean of the other directions, which removes a
    symmetric outer disc.

    Returns
    -------
    significance : float
        In σ; NaN if a wedge has no variance.
    direction : complex
        The unit vector x + iy towards the emission.
    """
    excess, core_mask = images.excess, images.relative_radius < _CORE_RADIUS_R90
    core_ratio = max(excess[core_mask].sum(), 0) / max(images.continuum[core_mask].sum(), 1e-30)
    weight_map = _compute_weight_map(images)
    y, x = np.nonzero(weight_map)
    weights, angles = weight_map[y, x], np.arctan2(y - images.ellipse.y, x - images.ellipse.x)
    residuals = weights * (excess[y, x] - core_ratio * images.continuum[y, x])
    sectors = (angles / (2 * np.pi) % 1 * _SECTOR_COUNT).astype(int) % _SECTOR_COUNT
    sector_areas, sector_fluxes, sector_variances = (
        np.bincount(sectors, values, _SECTOR_COUNT)
        for values in (weights, residuals, weights**2 * images.excess_variance[y, x])
    )
    wedges = convolve1d(np.eye(_SECTOR_COUNT), _WEDGE_PROFILE, mode="wrap")  # (wedge, sector)
    area_ratios = wedges @ sector_areas / np.maximum((1 - wedges) @ sector_areas, 1)
    contrasts = wedges - area_ratios[:, None] * (1 - wedges)
    errors = np.sqrt(contrasts**2 @ sector_variances)
    if not (errors > 0).all():
        return math.nan, 0j
    significances = contrasts @ sector_fluxes / errors
    best_sector, wedge_width = int(significances.argmax()), len(_WEDGE_PROFILE)
    is_near_best = (sectors - best_sector + wedge_width) % _SECTOR_COUNT <= 2 * wedge_width
    mean_angle = np.angle(np.exp(1j * angles[is_near_best]) @ residuals[is_near_best])
    return float(significances[best_sector]), np.exp(1j * mean_angle)


def _compute_weight_map(images: LineImages) -> np.ndarray:
    """Weight pixels highest just outside the disc, where tails are brightest.

    Pixels with a bright continuum get low weight. That suppresses the clumps of an irregular
    galaxy, and background emitters.
    """
    inner_taper = np.interp(images.relative_radius, _INNER_TAPER_R90, (0, 1))
    outer_taper = np.interp(abs(images.offsets) / images.r90_px, _OUTER_TAPER_R90, (1, 0))
    outer_weight = np.where(
        images.galaxy_mask,
        np.maximum(outer_taper, _MIN_GALAXY_WEIGHT),
        _OUTSIDE_WEIGHT_FACTOR * outer_taper,
    )
    sigma = np.sqrt(np.median(images.excess_variance))
    continuum_snr = maximum_filter(smooth_gaussian(images.continuum, 1.0), 5) / sigma
    continuum_weight = 1 / (1 + (np.maximum(continuum_snr, 0) / BRIGHT_CONTINUUM_SIGMA) ** 4)
    return inner_taper * outer_weight * continuum_weight

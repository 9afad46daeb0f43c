"""The light that no PSF model describes: saturated cores, and the aureoles of bright stars.

Pixel values are in units of the sky noise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import distance_transform_edt

from splusdist.kernels.image.apertures import Ellipse, Moments
from splusdist.kernels.image.regions import find_bounding_box, find_component, find_maximum
from splusdist.kernels.image.rings import RadialProfile, compute_ring_median, sample_ring
from splusdist.kernels.jit import Image, Vector, kernel
from splusdist.kernels.profiles.components import Component

MIN_SATURATED_HEIGHT = 400.0
MAX_GALAXY_HEIGHT = 2500.0  # only stars, and a few nuclei, are brighter

_CORE_EDGE_FRACTION = 0.1  # of the peak
# Of the brightness at 2 and 1 core radii. Real stars have 0.04 to 0.07, and ellipticals over 0.1.
_MIN_WING_RATIO, _MAX_WING_RATIO, _MAX_FLAT_TOP_WING_RATIO = 0.03, 0.085, 0.22
# Half-maximum radii, in core radii: any star's, and that of a saturated one.
_TOP_RADIUS, _FLAT_TOP_RADIUS = 0.43, 0.5
_MIN_POWER_LAW_RATIO = 0.7  # of that ratio at 2r to that at r
_ROUNDNESS_RADIUS, _MAX_QUARTILE_RATIO = 1.5, 2.0  # the quartiles omit spikes and bleed trails
_DIRECTIONS = np.exp(2j * np.pi * np.arange(32) / 32)
_MIN_WING_BRIGHTNESS = 0.04
_AUREOLE_RADIUS_FWHM, _MAX_AUREOLE_FRACTION = 3.0, 0.15  # of the star's flux
_MIN_AUREOLE_BRIGHTNESS = 0.2
_MAX_CORE_PX, _CENTRING_PASSES = 64, 2
_RADIUS_STEP_PX = 0.25


class StarCore(NamedTuple):
    """The circle on which a star has a tenth of its peak brightness, in pixels."""

    centre: Ellipse
    radius: float


def find_star_core(image: Image, x: float, y: float) -> StarCore | None:
    """Return the core of the bright peak at (x, y) if it is a star, else None."""
    height = float(image[round(y), round(x)])
    edge_level = _CORE_EDGE_FRACTION * height
    if compute_ring_median(image, Ellipse(float(x), float(y)), float(_MAX_CORE_PX)) > edge_level:
        return None
    centre = _find_thickest_point(image, round(x), round(y), edge_level)
    for _ in range(_CENTRING_PASSES):
        radius = 1.0
        while compute_ring_median(image, centre, radius) > edge_level:
            radius += _RADIUS_STEP_PX
        rows, columns = box = centre.get_bounding_box(radius, image.shape)
        top = np.minimum(image[box], height / 2)
        moments = Moments.from_image(top, top > 2 * edge_level)
        if not moments.flux > 0:
            return None
        centre = Ellipse(columns.start + moments.x, rows.start + moments.y)
    core = StarCore(centre, radius)
    return core if _has_stellar_profile(image, core, height) else None


def _has_stellar_profile(image: Image, core: StarCore, height: float) -> bool:
    """Return whether the wings are a round, steep power law, and the top is not a galaxy's cusp."""
    ring = sample_ring(image, core.centre, _ROUNDNESS_RADIUS * core.radius, _DIRECTIONS)
    peak, top, flat_top, inner, middle, outer = (
        compute_ring_median(image, core.centre, factor * core.radius)
        for factor in (0, _TOP_RADIUS, _FLAT_TOP_RADIUS, 1, 2, 4)
    )
    lower, upper = np.percentile(np.nan_to_num(ring, nan=middle), [25, 75])
    if not (upper < _MAX_QUARTILE_RATIO * lower and middle < _MAX_FLAT_TOP_WING_RATIO * inner):
        return False
    is_power_law = (
        middle > _MIN_WING_RATIO * inner and outer * inner > _MIN_POWER_LAW_RATIO * middle**2
    )
    if flat_top > peak / 2:
        return is_power_law or height > MAX_GALAXY_HEIGHT
    return is_power_law and top > peak / 2 and middle < _MAX_WING_RATIO * inner


def _find_thickest_point(image: Image, x: int, y: int, level: float) -> Ellipse:
    """Return the pixel that is furthest inside the region above `level` around (x, y).

    A saturated star's maximum can be anywhere on its flat top or its bleed trail.
    """
    rows, columns = box = Ellipse(x, y).get_bounding_box(_MAX_CORE_PX, image.shape)
    region = find_component(image[box] > level, y - rows.start, x - columns.start)
    inner_rows, inner_columns = inner_box = find_bounding_box(region, 1)
    row, column = find_maximum(distance_transform_edt(region[inner_box]))
    return Ellipse(
        float(columns.start + inner_columns.start + column),
        float(rows.start + inner_rows.start + row),
    )


def measure_halo(image: Image, core: StarCore, min_slope: float) -> RadialProfile:
    """Return a star's ring medians, as far out as they are detectable.

    Outside its core they fall at least as fast as radius ** -`min_slope`, which excludes a
    galaxy under the star.
    """
    return RadialProfile(core.centre, _measure_levels(image, *core, min_slope))


def remove_pedestal(halo: RadialProfile, image: Image, core: StarCore) -> RadialProfile:
    """Return the part of a star's `halo` that cannot be a galaxy under it.

    The rings at 2 and 3 core radii are solved for a constant plus wings that fall as radius ** -3.
    """
    inner, outer = (compute_ring_median(image, core.centre, k * core.radius) for k in (2, 3))
    wing = min(max((inner - outer) / (1.5**3 - 1), 0), max(outer, 0))
    radii = np.arange(halo.levels.size) / (3 * core.radius)
    medians = RadialProfile.from_ring_medians(image, core.centre, 3 * core.radius).levels
    levels = np.interp(np.arange(radii.size), np.arange(medians.size), medians) - (outer - wing)
    levels[radii > 0.9] = wing / radii[radii > 0.9] ** 3
    return halo._replace(levels=np.clip(levels, 0, halo.levels))


def compute_max_aureole(fluxes: ArrayLike, fwhm: float, radii: ArrayLike) -> Vector:
    """Return an upper limit to the brightness of stars' aureoles, which fall as radius ** -3."""
    scale = _AUREOLE_RADIUS_FWHM * fwhm
    return (
        np.multiply(_MAX_AUREOLE_FRACTION * scale / (2 * math.pi), fluxes)
        / np.hypot(radii, scale) ** 3
    )


def measure_aureole(residual: Image, star: Component, fwhm: float) -> RadialProfile | None:
    """Fit an aureole to the residual around a star, up to that limit; None if negligible."""
    peak = float(compute_max_aureole(star.flux, fwhm, 0))
    if peak < _MIN_AUREOLE_BRIGHTNESS:
        return None
    radius = _AUREOLE_RADIUS_FWHM * fwhm * (peak / _MIN_WING_BRIGHTNESS) ** (1 / 3)
    centre, levels = RadialProfile.from_ring_medians(residual, Ellipse(*star.position), radius)
    radii = np.arange(levels.size)
    limits = compute_max_aureole(star.flux, fwhm, radii)
    weights = limits * radii * (radii > _AUREOLE_RADIUS_FWHM * fwhm)
    levels = min(float(weights @ levels / (weights @ limits)), 1.0) * limits
    levels = np.append(levels[levels > _MIN_WING_BRIGHTNESS], 0)
    return RadialProfile(centre, levels) if levels[0] > _MIN_AUREOLE_BRIGHTNESS else None


@kernel
def _measure_levels(image: Image, centre: Ellipse, core_radius: float, min_slope: float) -> Vector:
    levels = np.zeros(max(image.shape) + 2)
    for r in range(levels.size - 1):
        levels[r] = compute_ring_median(image, centre, float(r))
        if r > core_radius:
            levels[r] = min(levels[r], levels[r - 1] * ((r - 1) / r) ** min_slope)
            if levels[r] < _MIN_WING_BRIGHTNESS:
                levels[r] = 0
                return levels[: r + 1]
    return levels

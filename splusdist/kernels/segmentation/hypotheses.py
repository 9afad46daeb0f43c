"""The models that compete for one extended peak: a Sérsic profile, one star, or a few stars."""

import math
from collections.abc import Sequence

import numpy as np

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.rings import compute_ring_median
from splusdist.kernels.jit import Image, kernel
from splusdist.kernels.profiles.blend import BlendFit, fit_blend
from splusdist.kernels.profiles.components import Component
from splusdist.kernels.segmentation.scene import Scene
from splusdist.kernels.segmentation.sources import MAX_POINT_BROADENING, Source

INITIAL_LOG_N = 0.4

_MAX_SHIFT_FWHM, _MAX_SHIFT_RHALF = 0.7, 0.3  # of a centre, in one fit

# Half-light semi-axes of the Sérsic profile, in FWHM, up to which stars are tried instead.
MAX_STAR_RADIUS_FWHM = 0.18
_MAX_AUREOLE_RADIUS, _MAX_AUREOLE_FLUX = 0.5, 0.3  # of a profile around a point; over its flux
_MIN_HOST_RADIUS, _MAX_NUCLEUS_BROADENING = 1.0, 0.3
_MAX_PAIR_MINOR_RADIUS, _MAX_CLUMP_RADIUS = 0.35, 2.0
_MAX_LINE_MINOR_RADIUS = 0.12  # no galaxy is this thin, so an equal χ² suffices
_MIN_CHI2_GAIN, _MIN_LINE_CHI2_GAIN = 4.0, -2.0
_STAR_OFFSET_RHALF = 0.7

# The rings that give a first estimate of the profile.
_RING_RATIO, _MAX_RING_COUNT = 1.2, 64
_MIN_EXTENT_FWHM = 3.0
_EDGE_BRIGHTNESS = 0.15
_PLATEAU_RATIO, _PLATEAU_RING_COUNT = 0.9, 5
_RHALF_PER_MEAN_RADIUS, _EXTENT_FACTOR = 0.8, 1.3


def estimate_profile(scene: Scene, source: Source) -> tuple[Component, float]:
    """Return initial Sérsic parameters for a source that has its core's model, and its extent."""
    fwhm, (x, y) = source.psf.fwhm, source.position
    outer_flux, outer_rhalf, extent = _integrate_rings(scene.residual, Ellipse(x, y), fwhm)
    flux = source.model.flux + outer_flux
    core_rhalf = math.sqrt(max(source.broadening, MAX_POINT_BROADENING)) * fwhm / 2
    rhalf = core_rhalf + (outer_rhalf - core_rhalf) * outer_flux / flux
    return Component(np.array([flux, math.log(rhalf), INITIAL_LOG_N, x, y, 0, 0]), False), extent


def compare_models(
    scene: Scene,
    group: Sequence[Source],
    initial: Component,
    background_sigma: float,
    max_star_count: int,
) -> tuple[list[Component], list[Component]]:
    """Fit the first source of `group` together with the others.

    Parameters
    ----------
    initial
        The first source's initial Sérsic profile.
    background_sigma
        The uncertainty of the level under the group.
    max_star_count
        How many stars may be tried in the profile's stead.

    Returns
    -------
    best
        One Sérsic profile, or the stars that describe the first source at least as well.
    others
        The other sources' components, fitted with the Sérsic profile.
    """
    cells, psf = scene.bin_pixels(group), group[0].psf

    def fit_components(*components: Component) -> BlendFit:
        shifts = [
            max(_MAX_SHIFT_FWHM * psf.fwhm, _MAX_SHIFT_RHALF * component.rhalf)
            for component in components
        ]
        return fit_blend(cells, components, shifts, psf, background_sigma)

    fit = fit_components(initial, *(source.component for source in group[1:]))
    profile, *others = fit.components
    major = profile.rhalf / psf.fwhm
    minor = major / profile.ellipse.elongation
    source = group[0]
    if source.broadening < _MAX_NUCLEUS_BROADENING and major < _MIN_HOST_RADIUS:
        # A bright nucleus makes one profile collapse, so its host needs a profile of its own.
        envelope_flux = initial.flux - source.model.flux
        if envelope_flux > _MAX_AUREOLE_FLUX * source.model.flux:
            nucleus, host, *_ = fit_components(source.component, initial, *others).components
            is_host = host.flux > _MAX_AUREOLE_FLUX * nucleus.flux
            if is_host and _MIN_HOST_RADIUS * psf.fwhm < host.rhalf < source.extent:
                source.has_nucleus = True
                return [profile], others
    if major < MAX_STAR_RADIUS_FWHM:
        return [Component.from_point(*profile.position, profile.flux)], others
    is_aureole = (
        major < _MAX_AUREOLE_RADIUS or profile.flux < (1 + _MAX_AUREOLE_FLUX) * source.model.flux
    )
    if source.broadening < MAX_POINT_BROADENING and is_aureole:
        return [source.component], others

    min_gain = _MIN_LINE_CHI2_GAIN if minor < _MAX_LINE_MINOR_RADIUS else _MIN_CHI2_GAIN
    max_chi2 = fit.chi2 - min_gain * max(scene.correlation, fit.chi2 / fit.cell_count)
    min_star_count = 2 if minor < _MAX_PAIR_MINOR_RADIUS or max_star_count > 2 else 3
    for star_count in range(min_star_count, max_star_count + 1 if major < _MAX_CLUMP_RADIUS else 0):
        star_fit = fit_components(*_split_into_points(profile, star_count), *others)
        if star_fit.chi2 < max_chi2:
            return star_fit.components[:star_count], others
    return [profile], others


def _split_into_points(profile: Component, count: int) -> list[Component]:
    """Return `count` equal points on an ellipse of `profile`, the first on its major axis."""
    ellipse, angles = profile.ellipse, 2 * np.pi * np.arange(count) / count
    offsets = np.cos(angles) + 1j * np.sin(angles) / ellipse.elongation
    offsets *= _STAR_OFFSET_RHALF * profile.rhalf * np.exp(1j * ellipse.theta)
    return [
        Component.from_point(ellipse.x + offset.real, ellipse.y + offset.imag, profile.flux / count)
        for offset in offsets
    ]


@kernel
def _integrate_rings(residual: Image, centre: Ellipse, fwhm: float) -> tuple[float, float, float]:
    """Return the flux outside a source's core, its half-light radius, and where it ends."""
    radii, levels = np.zeros(_MAX_RING_COUNT), np.zeros(_MAX_RING_COUNT)
    radius, last = fwhm, 0
    for last in range(_MAX_RING_COUNT):
        radii[last], levels[last] = radius, compute_ring_median(residual, centre, radius)
        radius *= _RING_RATIO
        is_flat = levels[last] > _PLATEAU_RATIO * levels[max(last - _PLATEAU_RING_COUNT, 0)]
        if radius > _MIN_EXTENT_FWHM * fwhm and (levels[last] < _EDGE_BRIGHTNESS or is_flat):
            break
    flux = moment = 0.0
    for k in range(last):
        area = 2 * math.pi * math.log(_RING_RATIO) * radii[k] ** 2
        ring_flux = max(levels[k] - max(levels[last], 0.0), 0.0) * area
        flux, moment = flux + ring_flux, moment + ring_flux * radii[k]
    rhalf = _RHALF_PER_MEAN_RADIUS * moment / flux if flux > 0 else fwhm
    return flux, rhalf, _EXTENT_FACTOR * radius

"""The cases in which a candidate's measurement contradicts the galaxy that the deblender fitted."""

import math

from splusdist.core.rejections import Rejection
from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.sersic import SersicFit
from splusdist.kernels.profiles.sersic_model import LOG_N
from splusdist.kernels.segmentation.halos import MIN_SATURATED_HEIGHT
from splusdist.kernels.segmentation.hypotheses import MAX_STAR_RADIUS_FWHM
from splusdist.kernels.segmentation.spikes import BrightStar
from splusdist.stages.window import MIN_CROWDING_STARS, Window

_MAX_SPIKE_MINOR_RADIUS_FWHM = 0.6
_MIN_SPIKE_ELONGATION = 4
_MAX_SPIKE_MISALIGNMENT = 0.1  # the sine of the angle from the direction of the star
_MAX_SATURATED_RADIUS_FWHM, _MAX_FLAT_TOP_N = 2, 0.35
_MIN_EDGE_DISTANCE, _MIN_STREAK_EDGE_DISTANCE = 0.1, 0.5  # in half-light radii
_MAX_OFFSET_RHALF, _MAX_OFFSET_PX = 2, 6  # of the measured centre; the larger applies


def check_candidate(
    window: Window,
    galaxy: GalaxyGeometry,
    fit: SersicFit | None,
    centre: Ellipse,
    stars: list[BrightStar],
) -> Rejection | None:
    """Return why the source in `window` gets no row, or None.

    Parameters
    ----------
    galaxy, fit
        Measured on the detection image.
    centre
        The measured centre, in the window's pixels.
    stars
        The bright stars whose halos reach the source, relative to `centre`.
    """
    source, position, fwhm = window.isolation.source, window.isolation.position, window.psf.fwhm
    assert source and position
    rhalf = min(source.component.rhalf, source.extent)
    if any(_is_on_star(fit, fwhm, star) for star in stars):
        return Rejection.STAR_ARTEFACT
    if fit and fit.rhalf < MAX_STAR_RADIUS_FWHM * fwhm and rhalf < fwhm and not source.has_nucleus:
        return Rejection.STAR
    if fit and _is_saturated_star(window, galaxy, fit):
        return Rejection.SATURATED_STAR
    height, width = window.pixels.shape[1:]
    edge_distance = min(centre.x, centre.y, width - centre.x, height - centre.y)
    is_streak = source.component.ellipse.elongation > _MIN_SPIKE_ELONGATION
    min_rhalfs = _MIN_STREAK_EDGE_DISTANCE if is_streak else _MIN_EDGE_DISTANCE
    if edge_distance < min_rhalfs * source.component.rhalf:
        return Rejection.EDGE  # it may be the halo or the spike of a star beyond the edge
    if math.dist(centre[:2], position) > max(_MAX_OFFSET_RHALF * rhalf, _MAX_OFFSET_PX):
        return Rejection.UNMEASURABLE
    return None


def _is_saturated_star(window: Window, galaxy: GalaxyGeometry, fit: SersicFit) -> bool:
    """Return whether a very bright, compact source has a flat top, or is in a crowded field."""
    height = galaxy.image[galaxy.cutout.segment].max() * galaxy.cutout.scale
    is_compact = fit.rhalf < _MAX_SATURATED_RADIUS_FWHM * window.psf.fwhm
    is_flat = fit.parameters[LOG_N] < math.log(_MAX_FLAT_TOP_N)
    is_crowded = window.isolation.star_count >= MIN_CROWDING_STARS
    return bool(height > MIN_SATURATED_HEIGHT and is_compact and (is_flat or is_crowded))


def _is_on_star(fit: SersicFit | None, fwhm: float, star: BrightStar) -> bool:
    """Return whether a source at (0, 0) is part of the core or of a spike of `star`."""
    if fit is None:
        return True
    ellipse, distance = fit.ellipse, math.hypot(star.x, star.y)
    misalignment = abs(math.sin(ellipse.theta - math.atan2(star.y, star.x)))
    is_spike = (
        misalignment < _MAX_SPIKE_MISALIGNMENT
        and ellipse.elongation > _MIN_SPIKE_ELONGATION
        and fit.rhalf / ellipse.elongation < _MAX_SPIKE_MINOR_RADIUS_FWHM * fwhm
    )
    return is_spike or distance < star.core_radius + 2 * fwhm

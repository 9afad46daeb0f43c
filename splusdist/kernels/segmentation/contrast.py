"""How far a peak stands out from its host. Pixel values are in units of the sky noise."""

import math
from collections.abc import Sequence

import numpy as np

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.filters import smooth_gaussian
from splusdist.kernels.image.rings import sample_points
from splusdist.kernels.profiles.components import Gaussians
from splusdist.kernels.segmentation.detection_image import FINE_SIGMA_PX
from splusdist.kernels.segmentation.halos import compute_max_aureole
from splusdist.kernels.segmentation.scene import Scene
from splusdist.kernels.segmentation.sources import Source

_ANNULUS_RADII = 0.6, 0.8, 1, 1.2, 1.4
_ANNULUS = np.outer(_ANNULUS_RADII, np.exp(2j * np.pi * np.arange(32) / 32)).ravel()
_QUANTILE, _QUANTILE_SIGMAS = 0.85, 1.44  # of the absolute residuals
_MIN_IRREGULARITY = 0.02  # of the host's brightness
_MIN_STRUCTURE = 0.12

_HALO_IRREGULARITY = 0.04
_SPIKE_IRREGULARITY = 0.2  # of the brightness on the star's opposite side

_MAX_RESIDUAL_FRACTION, _MAX_RESIDUAL_FLUX_FRACTION = 0.5, 0.2  # of a star's brightness and flux

_COMPANION_SIGMA_PX = 2.0
_MIN_COMPANION_SNR = 8.0
_MIN_COMPANION_EXCESS = 0.08  # of the opposite side's brightness
_MIN_COMPANION_FLUX_FRACTION = 0.02
_MIN_COMPANION_DISTANCE_FWHM, _MAX_COMPANION_DISTANCE_PX = 1.5, 48


def measure_host_structure(
    scene: Scene,
    position: complex,
    host: Ellipse,
    models: Sequence[Gaussians],
    is_point: bool = False,
) -> float:
    """Return the amplitude of the arms, knots and lopsidedness of a host near a given radius.

    It is the scatter, without the noise, about the smoothed `models` (the host's first), in the
    annulus of `host` through `position`. A ring is no explanation for a point, so with `is_point`
    the scatter is about each radius's own median.
    """
    centre, rotation = complex(host.x, host.y), np.exp(1j * host.theta)
    offset = (position - centre) / rotation
    radius = math.hypot(offset.real, offset.imag * host.elongation)
    points = centre + radius * rotation * (_ANNULUS.real + 1j * _ANNULUS.imag / host.elongation)
    residuals = sample_points(scene.starless, points)
    for model in models:
        residuals -= model.evaluate(points)
    if is_point:
        rings = residuals.reshape(len(_ANNULUS_RADII), -1)
        rings -= np.median(np.nan_to_num(rings), axis=1, keepdims=True)
    residuals = np.sort(abs(residuals[np.isfinite(residuals)]))
    scatter = residuals[int(_QUANTILE * residuals.size)] / _QUANTILE_SIGMAS if residuals.size else 0
    excess_variance = max(scatter**2 - scene.smoothed_noise**2, 0)
    level = models[0].evaluate(np.array([position]))[0]
    return math.hypot(math.sqrt(excess_variance), _MIN_IRREGULARITY * level, _MIN_STRUCTURE)


def measure_halo_structure(scene: Scene, position: complex) -> float:
    """Return the amplitude of the saturated stars' structure at `position`; 0 outside any halo.

    Spikes and bleed trails come in opposite pairs, so a star's other side predicts them.
    """
    if not (level := np.nan_to_num(sample_points(scene.halo, np.array([position]))[0])) > 0:
        return 0.0
    centres = np.array([complex(*core.centre[:2]) for core, _ in scene.saturated_stars])
    radii = np.array([core.radius for core, _ in scene.saturated_stars])
    opposite = 2 * centres[np.argmin(abs(centres - position) / radii)] - position
    opposite_level = np.fmax(sample_points(scene.starless, np.array([opposite]))[0], 0)
    return math.hypot(_HALO_IRREGULARITY * level, _SPIKE_IRREGULARITY * min(opposite_level, level))


def is_star_residual(source: Gaussians, stars: Sequence[Source]) -> bool:
    """Return whether the error of a much brighter star's model can account for a source."""
    height = source.evaluate(np.array([complex(*source.position)]))[0]
    for star in stars:
        flux, distance = star.component.flux, math.dist(star.position, source.position)
        if source.flux < _MAX_RESIDUAL_FLUX_FRACTION * flux:
            aureole = compute_max_aureole(flux, star.psf.fwhm, distance)
            if height < _MAX_RESIDUAL_FRACTION * star.evaluate_at(*source.position) + aureole:
                return True
    return False


def find_companion(scene: Scene, galaxy: Source) -> tuple[float, float, float] | None:
    """Return x, y and flux of the excess of one side of `galaxy` over the other, if significant.

    This finds a neighbour that makes no maximum of its own. A bulge, a bar and two arms cancel.
    """
    (ny, nx), (x, y), fwhm = scene.residual.shape, map(round, galaxy.peak), galaxy.psf.fwhm
    half_size = min(int(galaxy.extent), x, y, nx - 1 - x, ny - 1 - y, _MAX_COMPANION_DISTANCE_PX)
    if half_size <= _MIN_COMPANION_DISTANCE_FWHM * fwhm:
        return None
    x0, y0 = x - half_size, y - half_size
    box = slice(y0, y + half_size + 1), slice(x0, x + half_size + 1)
    image = smooth_gaussian(scene.residual[box] + galaxy.model.render(box), _COMPANION_SIGMA_PX)
    centre, axis = complex(*galaxy.peak) - complex(x0, y0), np.arange(len(image))
    points = (axis + 1j * axis[:, None]).ravel()
    opposite = sample_points(image, 2 * centre - points)
    excess = image.ravel() - opposite
    noise = scene.smoothed_noise * math.sqrt(2) * FINE_SIGMA_PX / _COMPANION_SIGMA_PX
    thresholds = np.hypot(_MIN_COMPANION_SNR * noise, _MIN_COMPANION_EXCESS * opposite)
    is_excess = (excess > thresholds) & (abs(points - centre) > _MIN_COMPANION_DISTANCE_FWHM * fwhm)
    if (flux := excess[is_excess].sum()) <= _MIN_COMPANION_FLUX_FRACTION * galaxy.component.flux:
        return None
    point = points[is_excess][np.argmax(excess[is_excess] / np.sqrt(thresholds[is_excess]))]
    return x0 + point.real, y0 + point.imag, float(flux)

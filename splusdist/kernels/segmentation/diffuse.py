"""Galaxies too diffuse to make a sharp peak. Pixel values are in units of the sky noise."""

import math

import numpy as np

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.filters import smooth_gaussian
from splusdist.kernels.image.rings import compute_ring_median
from splusdist.kernels.profiles.components import Component
from splusdist.kernels.segmentation.halos import compute_max_aureole
from splusdist.kernels.segmentation.peaks import find_peaks
from splusdist.kernels.segmentation.scene import Scene
from splusdist.kernels.segmentation.sources import Kind

_SIGMA_PX = 5.0
_MIN_HEIGHT = 0.45  # 7σ after that smoothing: 25.5 mag per square arcsec in 12 bands
_CLIP_LEVEL = 4.0  # keeps the residuals of bright sources from spreading
_MAX_MODEL_FRACTION = 0.5  # of its height, from all galaxies and stars at its position
_RADIUS_RATIO, _MAX_RADIUS_PX = 1.15, 150
_RHALF_PER_HALF_MAXIMUM, _EXTENT_RHALF = 1.6, 3.0
_FLUX_PER_AREA = 2 * math.pi / 1.678**2  # of an exponential disc, over its peak times Re²


def find_diffuse_sources(scene: Scene) -> list[tuple[Component, float]]:
    """Return an initial profile and an extent for each broad maximum that no model explains."""
    smoothed = smooth_gaussian(np.clip(scene.residual, -_CLIP_LEVEL, _CLIP_LEVEL), _SIGMA_PX)
    if not smoothed.max() > _MIN_HEIGHT:
        return []
    sources = [s for s in scene.sources if s.kind in (Kind.GALAXY, Kind.STAR, Kind.CONFUSED)]
    positions = np.array([complex(*source.position) for source in sources], complex)
    point_fluxes = np.array([s.model.flux * (s.kind is not Kind.GALAXY) for s in sources])
    galaxies = [source for source in sources if source.kind is Kind.GALAXY]
    found = []
    for y, x in find_peaks(smoothed, scene.region, _MIN_HEIGHT / 2, _MIN_HEIGHT / 2).tolist():
        height, fwhm = float(smoothed[y, x]), scene.get_psf(x, y).fwhm
        limit = _MAX_MODEL_FRACTION * height - scene.halo[y, x]
        limit -= compute_max_aureole(point_fluxes, fwhm, abs(positions - complex(x, y))).sum()
        if height < _MIN_HEIGHT or limit < 0 or limit < sum(g.evaluate_at(x, y) for g in galaxies):
            continue
        centre, radius = Ellipse(float(x), float(y)), _SIGMA_PX
        while (
            radius < _MAX_RADIUS_PX and compute_ring_median(smoothed, centre, radius) > height / 2
        ):
            radius *= _RADIUS_RATIO
        rhalf = _RHALF_PER_HALF_MAXIMUM * radius
        parameters = np.array([_FLUX_PER_AREA * height * rhalf**2, math.log(rhalf), 0, x, y, 0, 0])
        # At the edge it may be the halo of a star outside the image.
        if radius < min(_MAX_RADIUS_PX, x, y, smoothed.shape[1] - x, smoothed.shape[0] - y):
            found.append((Component(parameters, False), _EXTENT_RHALF * rhalf))
    return found

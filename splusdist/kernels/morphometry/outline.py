"""Statistics of the region 1σ above the sky (Pawlik et al. 2016; Wen et al. 2014)."""

import math

import numpy as np

from splusdist.kernels.image.apertures import compute_radii, select_aperture_pixels
from splusdist.kernels.image.filters import smooth_boxcar
from splusdist.kernels.image.regions import find_bounding_box, find_component, find_maximum
from splusdist.kernels.jit import Image, kernel
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.rotation import RotatedImage

_MIN_ANNULUS_PIXELS = 1024
_CLIP_SIGMAS = 3


def measure_outline_statistics(galaxy: GalaxyGeometry) -> QuantityValues:
    """Measure the maximum radius (rmax), the half-light radius within it, and two asymmetries.

    `shape_asymmetry` is A of the region as a binary image, with no sky term. `outer_asymmetry` is
    A of the image between the ellipses rhalf_ellip and rmax_ellip.
    """
    smoothed = smooth_boxcar(galaxy.image, 3)
    region = find_component(smoothed >= _compute_threshold(galaxy), *find_maximum(smoothed))
    rows, columns = box = find_bounding_box(region)
    values = {}
    for name, ellipse in (("circ", galaxy.centre), ("ellip", galaxy.ellipse)):
        radii = compute_radii(ellipse.translate(-columns.start, -rows.start), *region[box].shape)
        rmax = values[f"rmax_{name}"] = max(float((radii * region[box]).max()), 0.5)
        values[f"rhalf_{name}"] = galaxy.growth_curve.find_fraction_radius(ellipse, 0.5, rmax)

    good_mask, rmax = galaxy.cutout.good_mask, values["rmax_circ"]
    rotated = RotatedImage(region, good_mask, galaxy.centre, rmax)
    values["shape_asymmetry"] = rotated.compute_sums(galaxy.centre, rmax).compute_asymmetry()
    if values["rhalf_ellip"] > 0:
        rotated = RotatedImage(galaxy.image, good_mask, galaxy.centre, values["rmax_ellip"])
        sums = rotated.compute_sums(galaxy.ellipse, values["rmax_ellip"], values["rhalf_ellip"])
        values["outer_asymmetry"] = sums.compute_asymmetry(galaxy.sky_asymmetry)
    return values


def _compute_threshold(galaxy: GalaxyGeometry) -> float:
    """Return mode + σ of the sky from 2 to 4 Rp, or of the sky box if that annulus is too small."""
    shape = galaxy.image.shape
    sky_mask = galaxy.cutout.good_mask.copy()
    box, inner_mask = select_aperture_pixels(galaxy.centre, 2 * galaxy.rpetro_ellip, shape)
    sky_mask[box] &= ~inner_mask
    box, outer_mask = select_aperture_pixels(galaxy.centre, 4 * galaxy.rpetro_ellip, shape)
    sky_values = galaxy.image[box][sky_mask[box] & outer_mask]
    if sky_values.size < _MIN_ANNULUS_PIXELS:
        sky_values = galaxy.sky_box.ravel()
    return _compute_mode_plus_sigma(np.sort(sky_values)) if sky_values.size else 0.0


@kernel
def _compute_mode_plus_sigma(values: Image) -> float:
    """Clip sorted `values` at 3σ about the mode, 2.5 median - 1.5 mean, until convergence."""
    total = square_sum = 0.0
    for i in range(values.size):
        total += values[i]
        square_sum += np.float64(values[i]) ** 2
    start, stop = 0, values.size
    while True:
        count = stop - start
        mean = total / count
        sigma = math.sqrt(max(square_sum / count - mean**2, 0.0))
        mode = 1.25 * (values[(start + stop - 1) // 2] + values[(start + stop) // 2]) - 1.5 * mean
        while stop - start > 1:
            if values[start] < mode - _CLIP_SIGMAS * sigma:
                clipped_value, start = np.float64(values[start]), start + 1
            elif values[stop - 1] > mode + _CLIP_SIGMAS * sigma:
                clipped_value, stop = np.float64(values[stop - 1]), stop - 1
            else:
                break
            total, square_sum = total - clipped_value, square_sum - clipped_value**2
        if stop - start == count:
            return mode + sigma

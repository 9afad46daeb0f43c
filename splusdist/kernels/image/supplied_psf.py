"""Removing the sky from a user's image of a star, in which it would pass for wide wings."""

from itertools import pairwise

import numpy as np

from splusdist.core.errors import InputError
from splusdist.kernels.image.noise import estimate_median_and_sigma
from splusdist.kernels.jit import Vector

_MIN_RADIUS_PX = 4  # of an image whose sky can be measured
_RING_RATIO = 1.4  # between the radii of the two outer rings
_MIN_WING_SLOPE, _TYPICAL_WING_SLOPE = 2.0, 5.0  # of a PSF's brightness, in powers of the radius
_MIN_SKY_FRACTION = 0.005  # of the flux: a smaller sky is left in the image
_MAX_RING_STEP = 0.03  # of the peak: above it, the star covers the rings
_MIN_PEAK_SIGMAS = 10
_MAD_TO_SIGMA = 1.4826


def subtract_psf_sky(image: Vector) -> Vector:
    """Return a finite (y, x) `image` minus the level to which its outer profile converges.

    Raises InputError if it has a sky, and the star is too faint or too wide to measure it.
    """
    y, x = np.unravel_index(image.argmax(), image.shape)
    radius = min(y, x, image.shape[0] - 1 - y, image.shape[1] - 1 - x)
    if radius < _MIN_RADIUS_PX:
        return image
    radii = np.hypot(*np.ogrid[-y : image.shape[0] - y, -x : image.shape[1] - x])
    edges = radius * _RING_RATIO ** np.array([0.5, -0.5, -1.5])
    outer, inner = (image[(radii < upper) & (radii > lower)] for upper, lower in pairwise(edges))
    outer_level = estimate_median_and_sigma(outer)[0]
    step = max(estimate_median_and_sigma(inner)[0] - outer_level, 0)
    if 0 <= outer_level <= step / (_RING_RATIO**_MIN_WING_SLOPE - 1):
        return image  # wings alone can explain the outer level
    sky = outer_level - step / (_RING_RATIO**_TYPICAL_WING_SLOPE - 1)
    if abs(sky) * image.size < _MIN_SKY_FRACTION * image.sum():
        return image
    peak, sigma = image.max() - sky, _MAD_TO_SIGMA * np.median(abs(outer - outer_level))
    if step > _MAX_RING_STEP * peak or peak < _MIN_PEAK_SIGMAS * sigma:
        raise InputError(
            f"psf has a level of {outer_level:.3g} at its border and a peak of {image.max():.3g}, "
            "so its sky cannot be subtracted: use a larger image of a brighter star"
        )
    return image - sky

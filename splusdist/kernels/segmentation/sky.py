"""The local sky around one galaxy."""

import math

import numpy as np

from splusdist.kernels.image.apertures import Moments, compute_radii
from splusdist.kernels.image.noise import SkyStatistics, measure_sky
from splusdist.kernels.jit import Mask, f32
from splusdist.kernels.segmentation.masks import Masks

MIN_SKY_PIXELS = 500  # with fewer, the survey's own sky subtraction is more accurate
_EXCLUSION_FACTOR = 1.5  # times the target's radius: its wings extend below the detection limit


def find_sky_mask(masks: Masks, max_factor: float = math.inf) -> Mask:
    """Return the pixels of no source, from 1.5 to `max_factor` times the target's radius."""
    sky_mask = ~(masks.target | masks.neighbours)
    moments = Moments.from_image(masks.target.astype(f32), masks.target)
    if moments.flux > 0:
        ellipse = moments.to_ellipse()
        radius = math.sqrt(moments.flux * ellipse.elongation / math.pi)
        radii = compute_radii(ellipse, *sky_mask.shape)
        sky_mask &= (radii > _EXCLUSION_FACTOR * radius) & (radii < max_factor * radius)
    return sky_mask


def measure_local_sky(image: np.ndarray, sky_mask: Mask) -> SkyStatistics:
    """Measure the finite pixels of a (y, x) `image` within `sky_mask`, in any unit."""
    sky_mask = sky_mask & np.isfinite(image)
    sample = image[::3, ::3][sky_mask[::3, ::3]]
    scale = (float(np.abs(sample).mean(dtype=float)) if sample.size else 0.0) or 1.0
    sky = measure_sky((image / scale).astype(f32, copy=False), sky_mask)
    return sky._replace(level=sky.level * scale, sigma=sky.sigma * scale)

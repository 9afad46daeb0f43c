"""The Gini coefficient and M20 (Lotz et al. 2004; Snyder et al. 2015)."""

import math

import numpy as np

from splusdist.kernels.image.apertures import GrowthCurve, Moments
from splusdist.kernels.image.filters import smooth_gaussian
from splusdist.kernels.image.regions import find_bounding_box, find_component, find_maximum
from splusdist.kernels.jit import Image, Mask, kernel
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry

# In Petrosian radii.
_SMOOTHING_SIGMA = 0.2
_SMOOTHING_SUPPORT = 0.7
_INITIAL_BOX_RADIUS = 2.2  # 1.5, which contains most segments, plus the support

BRIGHTEST_FRACTION = 0.2


def find_gini_segment(galaxy: GalaxyGeometry) -> Mask:
    """Return the region where the image, smoothed by σ = Rp / 5, is brighter than at Rp."""
    radius = galaxy.rpetro_ellip
    ellipse = galaxy.ellipse._replace(x=galaxy.centroid.x, y=galaxy.centroid.y)
    segment = np.zeros(galaxy.image.shape, bool)
    # Smooth a small box first, and the full image only if the segment approaches the box's edge.
    for box_radius in (_INITIAL_BOX_RADIUS * radius + 3, 2.0 * max(segment.shape)):
        rows, columns = box = ellipse.to_circle().get_bounding_box(box_radius, segment.shape)
        smoothed = smooth_gaussian(galaxy.image[box], _SMOOTHING_SIGMA * radius)
        local_ellipse = ellipse.translate(-columns.start, -rows.start)
        threshold = GrowthCurve(smoothed).measure_ring_mean(local_ellipse, radius)
        segment[box] = find_component(smoothed >= threshold, *find_maximum(smoothed))
        required_box = find_bounding_box(segment, int(_SMOOTHING_SUPPORT * radius))
        if all(
            actual.start <= required.start and required.stop <= actual.stop
            for actual, required in zip(box, required_box, strict=True)
        ):
            break
    return segment


@kernel
def compute_gini(sorted_values: Image) -> float:
    """Return G = Σ (2i - n - 1) x_i / ((n - 1) |Σ x|) for values in ascending order.

    G is 0 for equal values, and 1 if only one is non-zero.
    """
    n, weighted_total, total = sorted_values.size, 0.0, 0.0
    for i in range(n):
        weighted_total += (2.0 * i + 1 - n) * sorted_values[i]
        total += sorted_values[i]
    return weighted_total / ((n - 1) * abs(total))


def compute_m20(image: Image, segment: Mask) -> float:
    """Return log10 of the fraction of Σ I r² in the brightest pixels that sum to 20% of ΣI."""
    moments = Moments.from_image(image, segment)
    if not moments.flux > 0:
        return math.nan
    descending = np.sort(image[segment])[::-1]
    threshold = descending[np.argmax(descending.cumsum() > BRIGHTEST_FRACTION * moments.flux)]
    brightest = Moments.from_image(image, segment & (image >= threshold))
    dx, dy = brightest.x - moments.x, brightest.y - moments.y
    brightest_moment = brightest.flux * (brightest.xx + brightest.yy + dx**2 + dy**2)
    total_moment = moments.flux * (moments.xx + moments.yy)
    if brightest_moment > 0 and total_moment > 0:
        return math.log10(brightest_moment / total_moment)
    return math.nan


def measure_gini_m20(galaxy: GalaxyGeometry, segment: Mask) -> QuantityValues:
    """Measure G of |I|, M20, their bulge and merger statistics, and S/N in the Gini `segment`."""
    box = find_bounding_box(segment)
    image, segment = galaxy.image[box], segment[box]
    gini, m20 = compute_gini(np.sort(np.abs(image[segment]))), compute_m20(image, segment)
    valid_mask = segment & galaxy.cutout.good_mask[box] & (image >= 0)
    snr = image[valid_mask] / np.sqrt(galaxy.cutout.variance[box][valid_mask])
    return {
        "gini": gini,
        "m20": m20,
        "gini_m20_bulge": -0.693 * m20 + 4.95 * gini - 3.96,
        "gini_m20_merger": 0.139 * m20 + 0.990 * gini - 0.327,
        "sn_per_pixel": float(snr.mean()) if snr.size else math.nan,
    }

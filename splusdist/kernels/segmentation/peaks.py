"""The local maxima of a smoothed image that are significant above their saddles."""

import numpy as np

from splusdist.kernels.image.ranks import argsort_descending
from splusdist.kernels.image.regions import find_root, get_neighbour_offsets
from splusdist.kernels.jit import Image, Indices, Mask, kernel


def find_peaks(
    smoothed: Image, region: Mask, min_prominence: float, threshold: float
) -> np.ndarray:
    """Return (peak, 2) y and x of the maxima that are `min_prominence` above their saddles.

    They are in descending order of height. `region`, where they are searched for, must be False
    on the image's border. Pixels below `threshold` belong to no peak.
    """
    order = argsort_descending(smoothed, region & (smoothed > threshold))
    pixels = _find_prominent_pixels(smoothed, order, min_prominence, threshold)
    return np.column_stack(np.divmod(pixels, smoothed.shape[1]))


@kernel
def _find_prominent_pixels(
    smoothed: Image, order: Indices, min_prominence: float, threshold: float
) -> Indices:
    """Add pixels in descending `order`; where two clumps meet, merge the lower into the higher."""
    values, nx = smoothed.reshape(-1), smoothed.shape[1]
    labels = np.full(values.size, -1, np.int32)
    forest, maxima = np.empty(order.size, np.int32), np.empty(order.size, np.int32)
    saddles, clump_count = np.full(order.size, threshold), 0
    for pixel in order:
        clump = -1
        for offset in get_neighbour_offsets(nx):
            if labels[pixel + offset] < 0 or labels[pixel + offset] == clump:
                continue
            other_clump = find_root(forest, labels[pixel + offset])
            if clump >= 0 and other_clump != clump:
                clump, other_clump = min(clump, other_clump), max(clump, other_clump)
                forest[other_clump], saddles[other_clump] = clump, values[pixel]
            else:
                clump = other_clump
        if clump < 0:
            clump, clump_count = clump_count, clump_count + 1
            forest[clump], maxima[clump] = clump, pixel
        labels[pixel] = clump
    peak_count = 0
    for k in range(clump_count):
        maxima[peak_count] = maxima[k]
        peak_count += values[maxima[k]] - saddles[k] >= min_prominence
    return maxima[:peak_count].copy()

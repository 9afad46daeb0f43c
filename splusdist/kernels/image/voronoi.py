"""Adaptive binning of an image to a target signal-to-noise ratio.

Bins are accreted from the brightest pixels down (Cappellari & Copin 2003), and then relaxed into
a weighted Voronoi tessellation (Diehl & Statler 2006), which makes them round.
"""

import numpy as np

from splusdist.kernels.jit import Indices, Vector, kernel

_MIN_SNR_FRACTION = 0.8  # of the target: the pixels of a bin that ends below it are reassigned
_RELAX_ITERATIONS = 20
_MAX_SCALE_STEP = 1.4  # factor by which one iteration may change a bin's scale
_DAMPING_AREA_PX = 20  # smaller bins change more slowly, since one pixel overshoots the target
_REJECTED, _UNASSIGNED = -1, -2


def compute_voronoi_bins(
    signal: np.ndarray, variance: np.ndarray, region: np.ndarray, target_snr: float
) -> Indices:
    """Group pixels into bins whose S/N, Σ signal / √Σ variance, is near `target_snr`.

    A pixel that reaches `target_snr` is a bin by itself. Pixels that are too faint to form a bin,
    and too distant to join one, form one additional bin.

    Parameters
    ----------
    signal, variance
        (y, x) pixel values and their variances.
    region
        (y, x), True on the pixels to bin.

    Returns
    -------
    numpy.ndarray
        (y, x) bin label of each pixel, from 1; 0 outside `region`.
    """
    is_single = region & (signal >= target_snr * np.sqrt(variance))
    remaining = np.pad(region & ~is_single, 1)  # the padding avoids bounds checks
    y, x = np.array(np.nonzero(remaining), np.int32)
    index_map = np.full(remaining.shape, -1, np.int32)
    index_map[y, x] = np.arange(len(y))
    signal = (signal / target_snr)[y - 1, x - 1].astype(float)
    variance = variance[y - 1, x - 1].astype(float)
    seeds = np.argsort(-signal / np.sqrt(variance))
    bins = _accrete_bins(index_map, y, x, signal, variance, seeds)
    _relax_bins(index_map, y, x, signal, variance, bins)
    labels = np.zeros(region.shape, np.int32)
    labels[y - 1, x - 1] = np.unique(bins, return_inverse=True)[1] + 1
    labels[is_single] = labels.max() + 1 + np.arange(np.count_nonzero(is_single))
    return labels


@kernel
def _accrete_bins(
    index_map: Indices, y: Indices, x: Indices, signal: Vector, variance: Vector, seeds: Indices
) -> Indices:
    """Grow a bin breadth-first from each unassigned seed, until its S/N is closest to 1."""
    bins, bin_count = np.full(y.size, _UNASSIGNED, np.int32), 0
    queue, queued_by = np.empty(y.size, np.int32), np.full(y.size, -1, np.int32)
    for seed in seeds:
        if bins[seed] != _UNASSIGNED:
            continue
        queue[0], queued_by[seed], head, tail = seed, seed, 0, 1
        signal_sum = variance_sum = snr = 0.0
        while head < tail and snr < 1:
            pixel = queue[head]
            signal_sum, variance_sum = signal_sum + signal[pixel], variance_sum + variance[pixel]
            next_snr = signal_sum / np.sqrt(variance_sum)
            if next_snr - 1 > 1 - snr:
                break
            snr, head = next_snr, head + 1
            for dy, dx in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                adjacent = index_map[y[pixel] + dy, x[pixel] + dx]
                if adjacent >= 0 and bins[adjacent] == _UNASSIGNED and queued_by[adjacent] != seed:
                    queue[tail], queued_by[adjacent], tail = adjacent, seed, tail + 1
        is_accepted = head < tail or snr >= _MIN_SNR_FRACTION
        for pixel in queue[:head]:
            bins[pixel] = bin_count if is_accepted else _REJECTED
        bin_count += is_accepted
    return bins


@kernel
def _relax_bins(
    index_map: Indices, y: Indices, x: Indices, signal: Vector, variance: Vector, bins: Indices
) -> None:
    """Assign each pixel to the bin of minimum distance² / scale, and scale each bin by 1 / (S/N).

    The scale is initialised to the area and persists between iterations. Recomputing it from the
    area in each iteration, as published, lets the wide bins of a faint tail absorb its knots.
    """
    bin_count = bins.max() + 1 if bins.size else 0
    scale, min_distances = np.zeros(bin_count), np.empty(bins.size)
    for _ in range(_RELAX_ITERATIONS):
        sums = np.zeros((bin_count, 5))  # of 1, y, x, signal and variance
        for pixel, k in enumerate(bins):
            if k >= 0:
                for column, value in enumerate(
                    (1.0, float(y[pixel]), float(x[pixel]), signal[pixel], variance[pixel])
                ):
                    sums[k, column] += value
        area, cy, cx = sums[:, 0], sums[:, 1] / sums[:, 0], sums[:, 2] / sums[:, 0]
        for k in np.flatnonzero(area):
            snr = min(max(sums[k, 3] / np.sqrt(sums[k, 4]), 1 / _MAX_SCALE_STEP), _MAX_SCALE_STEP)
            scale[k] = (scale[k] or area[k]) / snr ** (area[k] / (area[k] + _DAMPING_AREA_PX))
        for pixel, k in enumerate(bins):
            min_distances[pixel] = (
                ((y[pixel] - cy[k]) ** 2 + (x[pixel] - cx[k]) ** 2) / scale[k] if k >= 0 else 1.0
            )
        for k in np.flatnonzero(area):
            search_radius = np.sqrt(area[k]) + 1  # nearly twice the bin's radius
            top, left = max(int(cy[k] - search_radius), 0), max(int(cx[k] - search_radius), 0)
            for row in index_map[top : int(cy[k] + search_radius) + 1]:
                for pixel in row[left : int(cx[k] + search_radius) + 1]:
                    if pixel >= 0:
                        distance = ((y[pixel] - cy[k]) ** 2 + (x[pixel] - cx[k]) ** 2) / scale[k]
                        if distance < min_distances[pixel]:
                            min_distances[pixel], bins[pixel] = distance, k

"""Sorting of pixels by value, and rank correlation."""

import numpy as np

from splusdist.kernels.jit import Image, Indices, Mask, Vector, kernel

_FLOAT32_MAGNITUDE_BITS = 0x7FFFFFFF


def argsort_descending(values: Image, selection_mask: Mask | None = None) -> Indices:
    """Return the flat indices of the selected `values` (by default all), highest first."""
    selection_mask = np.ones(values.shape, bool) if selection_mask is None else selection_mask
    # Sorting packed integers is faster than np.argsort.
    keys = _pack_sort_keys(values.reshape(-1).view(np.int32), selection_mask.reshape(-1))
    keys.sort()
    return keys[::-1].astype(np.int32)


@kernel
def _pack_sort_keys(bits: Indices, selection_mask: Mask) -> np.ndarray:
    """Return int64 keys with the value in the high 32 bits and the index in the low 32."""
    keys, count = np.empty(bits.size, np.int64), 0
    for i in range(bits.size):
        # Positive floats sort as their bit patterns do, and negative floats in reverse.
        key = np.int64(bits[i]) if bits[i] >= 0 else -np.int64(bits[i] & _FLOAT32_MAGNITUDE_BITS)
        keys[count] = key << 32 | i
        count += selection_mask[i]
    return keys[:count]


@kernel
def _compute_centred_ranks(values: Image, order: Indices) -> Vector:
    """Return the ranks minus their mean, with ties averaged."""
    ranks, start = np.empty(values.size), 0
    while start < order.size:
        stop = start + 1
        while stop < order.size and values[order[stop]] == values[order[start]]:
            stop += 1
        for k in range(start, stop):
            ranks[order[k]] = (start + stop - values.size) / 2
        start = stop
    return ranks


@kernel
def _compute_correlation(x: Vector, y: Vector) -> float:
    # An explicit loop, because BLAS would start its thread pool for each dot product.
    xx = xy = yy = 0.0
    for i in range(x.size):
        xx, xy, yy = xx + x[i] * x[i], xy + x[i] * y[i], yy + y[i] * y[i]
    return xy / np.sqrt(xx * yy)


def compute_spearman(x: Image, y: Image) -> float:
    """Return the rank correlation of two vectors; NaN if either is constant or empty."""
    x_ranks = _compute_centred_ranks(x, argsort_descending(x))
    y_ranks = _compute_centred_ranks(y, argsort_descending(y))
    return _compute_correlation(x_ranks, y_ranks)

"""Mean brightnesses in concentric elliptical annuli, with errors for correlated noise."""

import itertools

import numpy as np

from splusdist.kernels.image.apertures import Ellipse, compute_radii
from splusdist.kernels.image.noise import MAX_LAG
from splusdist.kernels.jit import Mask, Vector

_MIN_WIDTH_PX = 1.0
_WIDTH_FRACTION = 0.15  # of the inner radius


class Annuli:
    """Divides the pixels of an image of `shape` by their centres, out to `max_radius` pixels.

    Attributes
    ----------
    radii
        (y, x) semi-major axis of the ellipse through each pixel.
    edges
        (annulus + 1,) semi-major axes of the borders.
    """

    def __init__(self, ellipse: Ellipse, max_radius: float, shape: tuple[int, ...]) -> None:
        edges = [0.0]
        while edges[-1] < max_radius:
            edges.append(edges[-1] + max(_MIN_WIDTH_PX, _WIDTH_FRACTION * edges[-1]))
        self.edges, self.radii = np.array(edges), compute_radii(ellipse, *shape)
        # The label after the last annulus marks the pixels outside.
        self._labels = labels = (np.searchsorted(edges, self.radii, "right") - 1).astype(np.uint8)
        padded, lags = np.pad(labels, MAX_LAG, constant_values=len(edges)), range(2 * MAX_LAG + 1)
        pair_counts = [
            self._sum_pixels(padded[j : j + shape[0], i : i + shape[1]] == labels)
            for j, i in itertools.product(lags, lags)
        ]
        # The fraction of an annulus's pixels whose neighbour at each lag is in the same annulus.
        self._pair_fractions = np.array(pair_counts) / np.max(pair_counts, axis=0, initial=1)

    def count_pixels(self, good_mask: Mask) -> Vector:
        """Return the number of pixels of `good_mask` in each annulus."""
        return self._sum_pixels(good_mask)

    def compute_means(self, image: np.ndarray, good_mask: Mask) -> Vector:
        """Return the mean of the pixels of `good_mask` in each annulus; NaN if it has none."""
        with np.errstate(invalid="ignore"):
            return self._sum_pixels(good_mask, image) / self._sum_pixels(good_mask)

    def compute_errors(
        self, variance: np.ndarray, good_mask: Mask, autocorrelation: Vector
    ) -> Vector:
        """Return the errors of `compute_means`, for the `SkyStatistics.autocorrelation`."""
        factors = np.outer(autocorrelation, autocorrelation).ravel() @ self._pair_fractions
        counts = np.maximum(self._sum_pixels(good_mask), 1)
        return np.sqrt(factors * self.compute_means(variance, good_mask) / counts)

    def _sum_pixels(self, mask: Mask, image: np.ndarray | None = None) -> Vector:
        values = None if image is None else image[mask]
        return np.bincount(self._labels[mask], values, self.edges.size)[:-1].astype(float)

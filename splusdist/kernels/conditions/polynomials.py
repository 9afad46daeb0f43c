"""Polynomials in position, of the lowest degree that describes a few noisy measurements."""

import numpy as np

from splusdist.kernels.jit import Vector

_TERM_COUNTS = (1, 3, 6, 10)  # of degrees 0 to 3
TERM_COUNT = _TERM_COUNTS[-1]
_MIN_POINTS_PER_TERM = 3
_CHI2_PER_TERM = 5.0  # the improvement that justifies one more term


def compute_terms(x: Vector | float, y: Vector | float, shape: tuple[int, int]) -> Vector:
    """Return the (..., TERM_COUNT) monomials at pixels (x, y) of an image, by ascending degree."""
    half_size = max(shape) / 2
    u, v = (x - shape[1] / 2) / half_size, (y - shape[0] / 2) / half_size
    uu, vv = u * u, v * v
    return np.array([1 + 0 * u, u, v, uu, u * v, vv, uu * u, uu * v, u * vv, vv * v]).T


def fit_polynomial(terms: Vector, values: Vector, errors: Vector, allow_zero: bool) -> Vector:
    """Return the (TERM_COUNT,) coefficients; those of unsupported degrees are 0.

    With `allow_zero`, the constant too must be significant.
    """
    design, target = terms / errors[:, None], values / errors
    max_term_count = max(len(values) // _MIN_POINTS_PER_TERM, 1)
    counts = [count for count in (0, *_TERM_COUNTS) if count <= max_term_count]
    counts = counts if allow_zero else counts[1:]
    fits = np.zeros((len(counts), TERM_COUNT))
    for coefficients, count in zip(fits, counts, strict=True):
        coefficients[:count] = np.linalg.lstsq(design[:, :count], target)[0]
    chi2 = ((fits @ design.T - target) ** 2).sum(axis=1)
    # Correlated noise and unmodelled structure make the scatter exceed `errors`.
    variance = max(chi2[-1] / max(len(values) - counts[-1], 1), 1.0)
    return fits[np.argmin(chi2 / variance + _CHI2_PER_TERM * np.array(counts))]

"""Point-spread functions: the survey's Moffat profile, and any PSF as a sum of Gaussians."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.apertures import PIXEL_VARIANCE
from splusdist.kernels.jit import Vector, kernel

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))

_MOFFAT_RADIUS_FWHM = 7
_OVERSAMPLING = 5
_MAX_PEAK_FRACTION = 0.9  # above it, the PSF is a single pixel
_MIN_VARIANCE = 0.35  # pixels²: adaptive moments collapse on a narrower PSF
_VARIANCE_RATIOS = np.array([0.64, 1.0, 1.8, 3.9]) ** 2  # relative to the best single Gaussian
_MOMENT_ITERATIONS = 8
_MOMENT_RADIUS_SIGMAS = 4
_MAX_CORRELATION = 0.9


def render_moffat(fwhm: float, beta: float, size: int | None = None) -> Vector:
    """Render (1 + r²/α²)^-β with `fwhm` in pixels, integrated over each pixel.

    Returns
    -------
    numpy.ndarray
        A (`size`, `size`) image that sums to 1. By default it extends 7 FWHM from the centre.
    """
    size = size or 2 * math.ceil(_MOFFAT_RADIUS_FWHM * fwhm) + 1
    sample_count = _OVERSAMPLING * size
    offsets = (np.arange(sample_count) - (sample_count - 1) / 2) / _OVERSAMPLING
    alpha = fwhm / (2 * math.sqrt(2 ** (1 / beta) - 1))
    oversampled = (1 + (offsets[:, None] ** 2 + offsets**2) / alpha**2) ** -beta
    image = oversampled.reshape(size, _OVERSAMPLING, size, _OVERSAMPLING).sum(axis=(1, 3))
    return image / image.sum()


class Psf(NamedTuple):
    """A sum of concentric Gaussians that includes the pixel response."""

    weights: Vector  # sum to 1
    covariances: Vector  # rows of (xx, xy, yy), in pixels²
    fwhm: float  # pixels, of the best single Gaussian
    # Of the Moffat profile before the pixel response; NaN for any other PSF.
    seeing: float = math.nan  # its FWHM in pixels, the geometric mean of the two axes
    ellipticity: float = math.nan  # 1 - b/a
    beta: float = math.nan

    @classmethod
    def from_pixel_response(cls) -> "Psf":
        """Return the PSF of an image that is blurred only by its pixels."""
        return cls(np.ones(1), np.array([[PIXEL_VARIANCE, 0.0, PIXEL_VARIANCE]]), 1.0)

    @classmethod
    def from_image(cls, image: Vector) -> "Psf":
        """Fit four Gaussians of one shape to a star's image, by flux-conserving least squares."""
        image = np.ascontiguousarray(image / image.sum(), float)
        x, y, xx, xy, yy = _fit_gaussian(image)
        covariance, mean_variance = np.array([xx, xy, yy]), math.sqrt(xx * yy - xy * xy)
        fwhm = max(FWHM_PER_SIGMA * math.sqrt(mean_variance), 1.0)
        if image.max() > _MAX_PEAK_FRACTION:
            return cls.from_pixel_response()
        if mean_variance < _MIN_VARIANCE:
            xx, xy, yy = covariance = covariance * _MIN_VARIANCE / mean_variance
            mean_variance = _MIN_VARIANCE
        dy, dx = np.arange(image.shape[0])[:, None] - y, np.arange(image.shape[1]) - x
        chi2 = ((yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / mean_variance**2).ravel()
        ratios = _VARIANCE_RATIOS[:, None]
        basis = np.exp(-0.5 * chi2 / ratios) / (2 * np.pi * mean_variance * ratios)
        # The wings are faint but contain flux, so they are weighted up. The last Gaussian's weight
        # is eliminated by the constraint that all sum to 1.
        weighted_basis = (basis[:-1] - basis[-1]) * (1 + chi2 / 4)
        normal_matrix = weighted_basis @ (basis[:-1] - basis[-1]).T
        weights = np.linalg.lstsq(normal_matrix, weighted_basis @ (image.ravel() - basis[-1]))[0]
        return cls(np.append(weights, 1 - weights.sum()), ratios * covariance, fwhm)


@kernel
def _fit_gaussian(image: Vector) -> tuple[float, float, float, float, float]:
    """Return (x, y, xx, xy, yy) by adaptive moments (Bernstein & Jarvis 2002)."""
    ny, nx = image.shape
    row, column = divmod(image.argmax(), nx)
    x, y, xy = float(column), float(row), 0.0
    xx = yy = 1 / (2 * np.pi * image[row, column])
    for _ in range(_MOMENT_ITERATIONS):
        determinant = xx * yy - xy * xy
        radius = int(_MOMENT_RADIUS_SIGMAS * math.sqrt(max(xx, yy))) + 1
        total = sx = sy = sxx = sxy = syy = 0.0
        for j in range(max(row - radius, 0), min(row + radius + 1, ny)):
            for i in range(max(column - radius, 0), min(column + radius + 1, nx)):
                dx, dy = i - x, j - y
                chi2 = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant
                flux = max(image[j, i], 0.0) * math.exp(-chi2 / 2)
                total, sx, sy = total + flux, sx + flux * dx, sy + flux * dy
                sxx, sxy, syy = sxx + flux * dx * dx, sxy + flux * dx * dy, syy + flux * dy * dy
        x, y = x + sx / total, y + sy / total
        xx, yy = max(2 * sxx / total, PIXEL_VARIANCE), max(2 * syy / total, PIXEL_VARIANCE)
        xy = min(
            max(2 * sxy / total, -_MAX_CORRELATION * math.sqrt(xx * yy)),
            _MAX_CORRELATION * math.sqrt(xx * yy),
        )
    return x, y, xx, xy, yy

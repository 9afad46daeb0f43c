"""The model of one source in a blend: a point, a broadened point or a Sérsic profile."""

import math
from typing import NamedTuple, Self

import numpy as np

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Image, Vector, exp2_negative, f32, kernel
from splusdist.kernels.profiles.mixture import interpolate_mixture
from splusdist.kernels.profiles.sersic_model import (
    EXPONENT_PER_CHI2,
    FLUX,
    LOG_N,
    LOG_R,
    X,
    Y,
    compute_shape_matrix,
    get_ellipse,
)

POINT_PROFILE = np.array([[1.0], [0.0]]), np.zeros((2, 1))  # a mixture and its derivative

_MIN_BRIGHTNESS = 0.003  # each Gaussian is rendered down to it, in an image with unit noise
_UNRESOLVED_PSF_RATIO = 8  # of variances: a Gaussian this much wider ignores the PSF's profile


class Component(NamedTuple):
    """A source before convolution, in an image with unit noise."""

    parameters: Vector  # as in `sersic_model`; a point uses only its flux and position
    is_point: bool

    @classmethod
    def from_point(cls, x: float, y: float, flux: float) -> Self:
        """Return a point source."""
        return cls(np.array([flux, 0, 0, x, y, 0, 0], float), True)

    @property
    def flux(self) -> float:
        return float(self.parameters[FLUX])

    @property
    def position(self) -> tuple[float, float]:
        """The centre (x, y)."""
        return float(self.parameters[X]), float(self.parameters[Y])

    @property
    def ellipse(self) -> Ellipse:
        return get_ellipse(self.parameters)

    @property
    def rhalf(self) -> float:
        """The semi-major half-light radius; 0 for a point."""
        if self.is_point:
            return 0.0
        return math.exp(self.parameters[LOG_R]) * math.sqrt(self.ellipse.elongation)

    @property
    def sersic_n(self) -> float:
        return math.exp(self.parameters[LOG_N])

    @property
    def profile(self) -> tuple[Vector, Vector]:
        """The mixture of Gaussians, and its derivative with respect to ln n."""
        return POINT_PROFILE if self.is_point else interpolate_mixture(self.parameters[LOG_N])

    def convolve(self, psf: Psf, smoothing_sigma: float = 0.0) -> "Gaussians":
        """Return the source as seen through `psf` and a further Gaussian filter."""
        covariances = psf.covariances + smoothing_sigma**2 * np.array([1, 0, 1])
        shape_matrix = compute_shape_matrix(self.parameters)
        terms = convolve_mixture(self.profile[0], shape_matrix, psf.weights, covariances)
        return Gaussians(*self.position, self.flux, terms)


class Gaussians(NamedTuple):
    """A sum of concentric Gaussians."""

    x: float
    y: float
    flux: float
    terms: Vector  # rows of (flux fraction, xx, xy, yy)

    @property
    def position(self) -> tuple[float, float]:
        """The centre (x, y)."""
        return self.x, self.y

    @property
    def radius(self) -> float:
        """The half-width of the square outside which nothing is rendered."""
        return _compute_radius(self.flux, self.terms)

    def translate(self, dx: float, dy: float) -> "Gaussians":
        """Return a copy whose centre is shifted by (`dx`, `dy`)."""
        return Gaussians(self.x + dx, self.y + dy, self.flux, self.terms)

    def add_to_image(self, image: Image, factor: float = 1.0) -> None:
        """Add the sum, multiplied by `factor`, to `image` in place."""
        add_gaussians(image, self.x, self.y, factor * self.flux, self.terms)

    def render(self, box: tuple[slice, slice]) -> Image:
        """Return the pixels in (rows, columns)."""
        rows, columns = box
        image = np.zeros((rows.stop - rows.start, columns.stop - columns.start), f32)
        self.translate(-columns.start, -rows.start).add_to_image(image)
        return image

    def evaluate(self, points: np.ndarray) -> Vector:
        """Return the brightness at `points`, which are complex numbers x + iy."""
        return self.flux * _evaluate_gaussians(points - complex(self.x, self.y), self.terms)


@kernel
def convolve_mixture(
    mixture: Vector, shape_matrix: tuple[float, float, float], weights: Vector, covariances: Vector
) -> Vector:
    """Return the rows of `Gaussians.terms` for a profile, and a PSF's weights and covariances."""
    sxx, sxy, syy = shape_matrix
    minor_variance = (sxx + syy) / 2 - math.hypot((sxx - syy) / 2, sxy)
    mean_covariance = np.zeros(3)
    for m in range(weights.size):
        for i in range(3):
            mean_covariance[i] += weights[m] * covariances[m, i]
    terms, count = np.empty((mixture.shape[1] * weights.size, 4)), 0
    for k in range(mixture.shape[1]):
        is_wide = mixture[1, k] * minor_variance > _UNRESOLVED_PSF_RATIO * mean_covariance[0]
        for m in range(1 if is_wide else weights.size):
            terms[count, 0] = mixture[0, k] * (1.0 if is_wide else weights[m])
            for i in range(3):
                blur = mean_covariance[i] if is_wide else covariances[m, i]
                terms[count, i + 1] = mixture[1, k] * shape_matrix[i] + blur
            count += 1
    return terms[:count]


@kernel
def add_gaussians(image: Image, x: float, y: float, flux: float, terms: Vector) -> None:
    """Add Gaussians to `image` in place, each as far out as it is brighter than 0.003."""
    ny, nx = image.shape
    for k in range(terms.shape[0]):
        xx, xy, yy = terms[k, 1], terms[k, 2], terms[k, 3]
        peak, max_chi2 = _compute_peak_and_cutoff(flux, terms[k])
        if max_chi2 == 0:
            continue
        half_height = math.sqrt(max_chi2 * yy)
        row_variance = xx - xy * xy / yy  # of x at a given y
        scale = f32(EXPONENT_PER_CHI2 / row_variance)
        for j in range(max(math.ceil(y - half_height), 0), min(int(y + half_height) + 1, ny)):
            row_chi2, row_centre = (j - y) ** 2 / yy, x + (j - y) * xy / yy
            half_width = math.sqrt(max(max_chi2 - row_chi2, 0.0) * row_variance)
            start = max(math.ceil(row_centre - half_width), 0)
            row = image[j, start : max(min(int(row_centre + half_width) + 1, nx), 0)]
            height, offset = f32(peak * math.exp(-row_chi2 / 2)), f32(start - row_centre)
            for i in range(row.size):
                dx = f32(np.int32(i)) + offset
                row[i] += height * exp2_negative(scale * dx * dx)


@kernel
def _compute_radius(flux: float, terms: Vector) -> float:
    squared_radius = 0.0
    for k in range(terms.shape[0]):
        max_chi2 = _compute_peak_and_cutoff(flux, terms[k])[1]
        squared_radius = max(squared_radius, max_chi2 * max(terms[k, 1], terms[k, 3]))
    return math.sqrt(squared_radius)


@kernel
def _compute_peak_and_cutoff(flux: float, term: Vector) -> tuple[float, float]:
    """Return a Gaussian's central brightness, and the χ² at which it falls to the minimum."""
    peak = flux * term[0] / (2 * math.pi * math.sqrt(term[1] * term[3] - term[2] ** 2))
    return peak, 2 * math.log(abs(peak) / _MIN_BRIGHTNESS) if abs(peak) > _MIN_BRIGHTNESS else 0.0


@kernel
def _evaluate_gaussians(offsets: np.ndarray, terms: Vector) -> Vector:
    values = np.zeros(offsets.size)
    for k in range(terms.shape[0]):
        xx, xy, yy = terms[k, 1], terms[k, 2], terms[k, 3]
        determinant = xx * yy - xy * xy
        peak = terms[k, 0] / (2 * math.pi * math.sqrt(determinant))
        for i in range(offsets.size):
            dx, dy = offsets[i].real, offsets[i].imag
            chi2 = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant
            values[i] += peak * exp2_negative(f32(EXPONENT_PER_CHI2 * chi2))
    return values

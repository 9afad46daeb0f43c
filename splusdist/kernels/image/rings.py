"""Sampling of an image along ellipses, and radial profiles."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.apertures import Ellipse, compute_radii
from splusdist.kernels.jit import Image, Vector, f32, kernel

_SMOOTHING_FRACTION = 0.15
_SAMPLE_COUNT = 24
_DIRECTIONS = np.exp(2j * np.pi * (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT)


@kernel
def sample_ring(image: Image, ellipse: Ellipse, radius: float, directions: np.ndarray) -> Vector:
    """Interpolate `image` bilinearly on the ellipse of `radius`; NaN outside the image.

    `directions` are unit complex numbers, with the major axis as the real axis.
    """
    cos, sin = math.cos(ellipse.theta), math.sin(ellipse.theta)
    samples = np.empty(directions.size)
    for k in range(directions.size):
        major = radius * directions[k].real
        minor = radius * directions[k].imag / ellipse.elongation
        x, y = ellipse.x + major * cos - minor * sin, ellipse.y + major * sin + minor * cos
        samples[k] = _interpolate_pixel(image, x, y)
    return samples


def sample_points(image: Image, points: np.ndarray) -> Vector:
    """Interpolate `image` bilinearly at `points`, which are x + iy; NaN outside the image."""
    return sample_ring(image, Ellipse(0.0, 0.0), 1.0, points)


@kernel
def _interpolate_pixel(image: Image, x: float, y: float) -> float:
    ny, nx = image.shape
    if not (0 <= x < nx - 1 and 0 <= y < ny - 1):
        return np.nan
    i, j = int(x), int(y)
    lower = image[j, i] + (x - i) * (image[j, i + 1] - image[j, i])
    upper = image[j + 1, i] + (x - i) * (image[j + 1, i + 1] - image[j + 1, i])
    return lower + (y - j) * (upper - lower)


@kernel
def compute_ring_median(image: Image, ellipse: Ellipse, radius: float) -> float:
    """Return the median of 24 samples at `radius`, ignoring those outside the image, or 0."""
    samples, count = sample_ring(image, ellipse, radius, _DIRECTIONS), 0
    for k in range(samples.size):  # an insertion sort that drops NaN
        value, index = samples[k], count
        if not math.isnan(value):
            while index and samples[index - 1] > value:
                samples[index] = samples[index - 1]
                index -= 1
            samples[index], count = value, count + 1
    return (samples[(count - 1) // 2] + samples[count // 2]) / 2 if count else 0.0


class RadialProfile(NamedTuple):
    """A brightness that is constant on concentric ellipses, and 0 outside the last."""

    ellipse: Ellipse
    levels: Vector  # at radii of 0, 1, 2, ... pixels

    @classmethod
    def from_ring_medians(cls, image: Image, ellipse: Ellipse, radius: float) -> "RadialProfile":
        """Measure `image` out to `radius`."""
        levels = [compute_ring_median(image, ellipse, float(r)) for r in range(int(radius) + 1)]
        return cls(ellipse, np.array([*levels, 0.0]))

    def smooth(self) -> "RadialProfile":
        """Return a copy that is averaged within 15% of each radius."""
        radii, sums = np.arange(self.levels.size), np.append(0, np.cumsum(self.levels))
        widths = np.minimum(np.ceil(_SMOOTHING_FRACTION * radii).astype(int), radii[::-1])
        means = (sums[radii + widths + 1] - sums[radii - widths]) / (2 * widths + 1)
        return RadialProfile(self.ellipse, means)

    @property
    def position(self) -> tuple[float, float]:
        """The centre (x, y)."""
        return self.ellipse.x, self.ellipse.y

    @property
    def radius(self) -> float:
        """The semi-major axis of the last ellipse."""
        return self.levels.size - 1.0

    def compute_flux(self) -> float:
        """Return the integral of the brightness."""
        areas = np.diff(
            self.ellipse.compute_area(1.0) * (np.arange(self.levels.size) + 0.5) ** 2, prepend=0
        )
        return float(self.levels @ areas)

    def translate(self, dx: float, dy: float) -> "RadialProfile":
        """Return a copy whose centre is shifted by (`dx`, `dy`)."""
        return RadialProfile(self.ellipse.translate(dx, dy), self.levels)

    def add_to_image(self, image: Image, factor: float = 1.0) -> None:
        """Add the profile, multiplied by `factor`, to `image` in place."""
        rows, columns = box = self.ellipse.get_bounding_box(self.radius, image.shape)
        local_ellipse = self.ellipse.translate(-columns.start, -rows.start)
        radii = compute_radii(local_ellipse, *image[box].shape)
        image[box] += _interpolate_levels(factor * self.levels, radii)


@kernel
def _interpolate_levels(levels: Vector, radii: Image) -> Image:
    image = np.zeros(radii.shape, f32)
    for y in range(radii.shape[0]):
        for x in range(radii.shape[1]):
            r = radii[y, x]
            if r < levels.size - 1:
                k = int(r)
                image[y, x] = levels[k] + (r - k) * (levels[k + 1] - levels[k])
    return image

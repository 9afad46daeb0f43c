"""Comparison of an image with its 180° rotation about an arbitrary centre."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.apertures import Ellipse, compute_quadratic_form
from splusdist.kernels.image.filters import crop_image
from splusdist.kernels.jit import Image, Mask, f32, kernel

_PADDING_PX = 4
_VALUE, _GOOD, _X, _Y = range(4)  # the rows of the flattened arrays


class AsymmetrySums(NamedTuple):
    """Sums over the pixels of an aperture that are good in both I and I180, with D = I - I180."""

    area: float
    absolute_flux: float  # Σ |I|
    absolute_difference: float  # Σ |D|
    squared_flux: float  # Σ I²
    squared_difference: float  # Σ D²

    def compute_asymmetry(self, sky_asymmetry: float = 0.0) -> float:
        """Return (Σ|D| - area × `sky_asymmetry`) / Σ|I|, or NaN if Σ|I| is 0."""
        if not self.absolute_flux:
            return math.nan
        return (self.absolute_difference - self.area * sky_asymmetry) / self.absolute_flux


class RotatedImage:
    """A square of an image and its reversal, as flat arrays.

    A rotation about another centre only shifts one array against the other, so each evaluation is
    a single vectorised loop.

    Parameters
    ----------
    start
        The centre of the square, and the starting point of `find_symmetry_centre`.
    radius, max_offset
        The largest aperture to support, and its largest distance from `start`, in pixels.
    """

    def __init__(
        self,
        image: Image | Mask,
        good_mask: Mask,
        start: Ellipse,
        radius: float,
        max_offset: float = 0.0,
    ) -> None:
        half_size = int(min(radius, max(image.shape)) + max_offset) + _PADDING_PX
        size = 2 * half_size + 1
        self._start, self._max_offset = start, max_offset
        self._y0, self._x0 = round(start.y) - half_size, round(start.x) - half_size
        box = self._y0, self._y0 + size, self._x0, self._x0 + size
        self._forward, self._backward = _flatten_square(
            crop_image(image, *box).astype(f32, copy=False), crop_image(good_mask, *box)
        )

    def compute_sums(
        self, aperture: Ellipse, outer_radius: float, inner_radius: float = 0.0
    ) -> AsymmetrySums:
        """Sum over an elliptical annulus, for a rotation about the centre of `aperture`."""
        aperture = aperture.translate(-self._x0, -self._y0)
        sums = _sum_differences(
            self._forward, self._backward, aperture, float(outer_radius), float(inner_radius)
        )
        return AsymmetrySums(*sums)

    def find_symmetry_centre(
        self, radius: float, tolerance: float, sky_asymmetry: float = 0.0
    ) -> Ellipse:
        """Find the centre that minimises the asymmetry within `radius`, to `tolerance` pixels."""
        x, y = _minimise_asymmetry(
            self._forward,
            self._backward,
            self._start.x - self._x0,
            self._start.y - self._y0,
            float(radius),
            float(self._max_offset),
            tolerance,
            sky_asymmetry,
        )
        return Ellipse(x + self._x0, y + self._y0)


@kernel
def _flatten_square(image: Image, good_mask: Mask) -> tuple[Image, Image]:
    """Return rows of (I, good, x, y), and of (I, good) reversed and padded by a square each way."""
    width = image.shape[0]
    size = width * width
    forward, backward = np.empty((4, size), f32), np.zeros((2, 3 * size), f32)
    for y in range(width):
        for x in range(width):
            i = y * width + x
            forward[_VALUE, i] = backward[_VALUE, 2 * size - 1 - i] = image[y, x]
            forward[_GOOD, i] = backward[_GOOD, 2 * size - 1 - i] = good_mask[y, x]
            forward[_X, i], forward[_Y, i] = x, y
    return forward, backward


@kernel
def _sum_differences(
    forward: Image, backward: Image, aperture: Ellipse, outer_radius: float, inner_radius: float
) -> tuple:
    """Return the fields of AsymmetrySums, with I180 interpolated bilinearly."""
    size = forward.shape[1]
    width = round(math.sqrt(size))
    a, b, c = compute_quadratic_form(aperture)
    half_height = outer_radius * math.sqrt(a) / aperture.elongation + 1
    start = max(math.ceil(aperture.y - half_height), 0) * width
    stop = min(int(aperture.y + half_height) + 1, width) * width
    shift_x, shift_y = width - 1 - 2 * aperture.x, width - 1 - 2 * aperture.y
    tx, ty = f32(shift_x % 1), f32(shift_y % 1)
    offset = size + start + math.floor(shift_y) * width + math.floor(shift_x)
    values, is_good = forward[_VALUE, start:stop], forward[_GOOD, start:stop]
    xs, ys = forward[_X, start:stop], forward[_Y, start:stop]
    # The four corners of the interpolation.
    v00, v01 = backward[_VALUE, offset:], backward[_VALUE, offset + 1 :]
    v10, v11 = backward[_VALUE, offset + width :], backward[_VALUE, offset + width + 1 :]
    is_rotated_good = backward[_GOOD, offset + (ty >= 0.5) * width + (tx >= 0.5) :]
    # An edge pixel is weighted by its distance inside the edge, which is about (R² - r²) / 2R.
    outer_slope, outer_intercept = f32(0.5 / outer_radius), f32(outer_radius / 2 + 0.5)
    inner_slope, inner_intercept = (
        (f32(0.5 / inner_radius), f32(inner_radius / 2 + 0.5)) if inner_radius else (f32(0), f32(0))
    )
    area = absolute_flux = absolute_difference = squared_flux = squared_difference = f32(0)
    for i in range(values.size):
        dx, dy = xs[i] - f32(aperture.x), ys[i] - f32(aperture.y)
        r2 = (f32(a) * dx + f32(2 * b) * dy) * dx + f32(c) * dy * dy
        weight = min(max(outer_intercept - r2 * outer_slope, f32(0)), f32(1))
        weight -= min(max(inner_intercept - r2 * inner_slope, f32(0)), f32(1))
        weight *= is_good[i] * is_rotated_good[i]
        lower, upper = v00[i] + tx * (v01[i] - v00[i]), v10[i] + tx * (v11[i] - v10[i])
        value = values[i]
        difference = value - lower - ty * (upper - lower)
        area += weight
        absolute_flux += weight * abs(value)
        absolute_difference += weight * abs(difference)
        squared_flux += weight * value * value
        squared_difference += weight * difference * difference
    return (
        float(area),
        float(absolute_flux),
        float(absolute_difference),
        float(squared_flux),
        float(squared_difference),
    )


@kernel
def _evaluate_asymmetry(
    forward: Image, backward: Image, x: float, y: float, radius: float, sky_asymmetry: float
) -> float:
    area, absolute_flux, absolute_difference, _, _ = _sum_differences(
        forward, backward, Ellipse(x, y, 1.0, 0.0), radius, 0.0
    )
    return (absolute_difference - area * sky_asymmetry) / absolute_flux


@kernel
def _minimise_asymmetry(
    forward: Image,
    backward: Image,
    x0: float,
    y0: float,
    radius: float,
    max_offset: float,
    tolerance: float,
    sky_asymmetry: float,
) -> tuple[float, float]:
    """Run a compass search from (`x0`, `y0`), and return the best (x, y)."""
    # Interpolation smooths the noise most at quarter pixels, which creates a lattice of local
    # minima. The search starts on that lattice, so that it finds the lowest of them.
    x, y = math.floor(2 * x0) / 2 + 0.25, math.floor(2 * y0) / 2 + 0.25
    min_value = _evaluate_asymmetry(forward, backward, x, y, radius, sky_asymmetry)
    step, reverse_direction = 2.0 ** math.floor(math.log2(max(max_offset / 6, 0.5))), -1
    while step >= tolerance:
        best_direction, best_x, best_y = -1, x, y
        for direction in range(4):  # bit 0 is the sign, and bit 1 the axis
            signed_step = step if direction & 1 else -step
            trial_x, trial_y = (x + signed_step, y) if direction & 2 else (x, y + signed_step)
            if (
                direction != reverse_direction
                and math.hypot(trial_x - x0, trial_y - y0) <= max_offset + 1
            ):
                value = _evaluate_asymmetry(
                    forward, backward, trial_x, trial_y, radius, sky_asymmetry
                )
                if value < min_value:
                    min_value, best_direction, best_x, best_y = value, direction, trial_x, trial_y
        if best_direction < 0:
            step, reverse_direction = step / 2, -1
        else:
            x, y, reverse_direction = best_x, best_y, best_direction ^ 1
    return x, y

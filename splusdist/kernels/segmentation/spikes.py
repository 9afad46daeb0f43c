"""Diffraction spikes and bleed trails of bright stars. Images are in units of the sky noise."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.rings import sample_ring
from splusdist.kernels.jit import Image, Mask

_STEPS_PER_DEGREE = 2
_DIRECTIONS = np.exp(1j * np.radians(np.arange(0, 360, 1 / _STEPS_PER_DEGREE)))
_MIN_SPIKE_HEIGHT = 0.5

# Detection.
_INNER_RADIUS_FWHM, _MAX_INNER_RADIUS_PX = 5, 40
_RING_COUNT = 20
_MIN_HALO_FRACTION = 0.1  # a spike's height over the median of the rings
_MIN_CLUMP_EXCESS = 5
_MIN_UNCROSSED_HEIGHT = 1.2
_MIN_CROSSING_HEIGHT, _CROSSING_TOLERANCE_STEPS = 0.15, 6

# Interpolation.
_SECTION_LENGTH_PX = 32
_HALF_WIDTH_FWHM = 1.3
_DIRECTION_ERROR = 0.004  # radians


class BrightStar(NamedTuple):
    """A star whose halo or spikes affect its surroundings. Lengths are in pixels."""

    x: float
    y: float
    core_radius: float  # of its saturated pixels
    spikes: list[complex]  # unit vectors, x + iy

    def translate(self, dx: float, dy: float) -> "BrightStar":
        """Return a copy whose position is shifted by (`dx`, `dy`)."""
        return self._replace(x=self.x + dx, y=self.y + dy)


def find_spikes(image: Image, x: float, y: float, core_radius: float, fwhm: float) -> list[complex]:
    """Return the directions of the spikes of the star at (`x`, `y`), as unit vectors x + iy.

    Spikes are narrow radial ridges in opposite pairs, which distinguishes them from neighbours.
    """
    inner_radius = min(core_radius + _INNER_RADIUS_FWHM * fwhm, _MAX_INNER_RADIUS_PX)
    flank_steps = round(math.degrees(2 * fwhm / inner_radius) * _STEPS_PER_DEGREE)
    centre, radii = Ellipse(float(x), float(y)), inner_radius + np.arange(float(_RING_COUNT))
    rings = np.array([sample_ring(image, centre, radius, _DIRECTIONS) for radius in radii])
    flanks = np.maximum(np.roll(rings, flank_steps, 1), np.roll(rings, -flank_steps, 1))
    heights = np.nan_to_num(rings - flanks)  # (ring, direction)
    median_heights, max_heights = np.median(heights, axis=0), heights.max(axis=0)
    pair_heights = median_heights.reshape(2, -1).min(axis=0)  # over opposite directions

    # In a crowded field, neighbours can be opposite each other. Their radial profiles have a
    # maximum, whereas a spike only declines.
    has_clump = (max_heights > 2 * median_heights + _MIN_CLUMP_EXCESS) & (
        max_heights > 2 * heights[0] + _MIN_CLUMP_EXCESS
    )
    is_smooth = ~has_clump.reshape(2, -1).any(axis=0)
    perpendicular_heights = np.roll(pair_heights * is_smooth, pair_heights.size // 2)

    threshold = max(_MIN_SPIKE_HEIGHT, _MIN_HALO_FRACTION * np.median(rings))
    spikes = []
    while pair_heights[peak := int(pair_heights.argmax())] > threshold:
        window = np.arange(peak - flank_steps, peak + flank_steps + 1)
        # Noise opposite a neighbour can produce a faint pair, but not a cross.
        cross_window = range(peak - _CROSSING_TOLERANCE_STEPS, peak + _CROSSING_TOLERANCE_STEPS + 1)
        crossing_height = perpendicular_heights.take(cross_window, mode="wrap").mean()
        weights = np.maximum(pair_heights.take(window, mode="wrap") - pair_heights[peak] / 2, 0)
        angle = math.radians(np.average(window, weights=weights) / _STEPS_PER_DEGREE)
        if crossing_height > _MIN_CROSSING_HEIGHT or (
            is_smooth[peak] and pair_heights[peak] > _MIN_UNCROSSED_HEIGHT
        ):
            direction = np.exp(1j * angle)
            spikes += [direction, -direction]
        pair_heights[window % pair_heights.size] = 0
    return spikes


def bridge_spikes(pixels: np.ndarray, image: Image, star: BrightStar, fwhm: float) -> Mask:
    """Replace each spike of `star` by the mean of the pixels on its two sides.

    Parameters
    ----------
    pixels
        (band, y, x) pixels, modified in place.
    image
        One band in units of the sky noise. A spike is followed outwards while it is detected here.

    Returns
    -------
    numpy.ndarray
        (y, x), True on the replaced pixels.
    """
    spike_mask, (ny, nx) = np.zeros(image.shape, bool), image.shape
    min_radius, max_radius = star.core_radius + 2 * fwhm, math.hypot(star.x, star.y) + ny + nx
    for direction in star.spikes:
        for start in np.arange(min_radius, max_radius, _SECTION_LENGTH_PX):
            half_width = _HALF_WIDTH_FWHM * fwhm + _DIRECTION_ERROR * start
            radial = start + np.arange(0, _SECTION_LENGTH_PX, 0.5)[:, None]
            transverse = np.linspace(-half_width - 1, half_width + 1, 4 * math.ceil(half_width) + 5)
            points = complex(star.x, star.y) + direction * (radial + 1j * transverse)
            y, x = np.rint([points.imag, points.real]).astype(int)
            is_on_image = ((y >= 0) & (y < ny) & (x >= 0) & (x < nx)).all(axis=1)
            y, x = y[is_on_image], x[is_on_image]
            if len(y) > _SECTION_LENGTH_PX:  # over half of the section's samples
                profile = np.median(image[y, x], axis=0)
                if profile.max() - (profile[0] + profile[-1]) / 2 < _MIN_SPIKE_HEIGHT:
                    break
            is_spike = np.abs(transverse) <= half_width
            edge_values = pixels[:, y[:, [0, -1]], x[:, [0, -1]]]
            pixels[:, y[:, is_spike], x[:, is_spike]] = edge_values.mean(axis=2, keepdims=True)
            spike_mask[y[:, is_spike], x[:, is_spike]] = True
    return spike_mask

"""Resample the galaxy at the centre of an image to a standard size and orientation.

RGB images and cubes are both framed here, so a network receives them at the same scale, and a
rotated or mirrored galaxy yields nearly the same stamp.
"""

import math
from typing import NamedTuple

import numpy as np

from splusdist.core.sdss_colours import BAND_WEIGHTS, SLOPE, SOFTENING
from splusdist.kernels.image.resampling import resize_image, sample_bilinear, warp_gri

RING_COUNT, ANGLE_COUNT = 48, 64  # of the polar grid
SKY_RING_COUNT = 8  # the outermost rings
PETROSIAN_RATIO = 0.25  # of a ring's intensity to the mean inside it, at the galaxy's edge
STAMP_HALF_WIDTH_RADII = 1.7  # in Petrosian radii
MIN_SOURCE_INTENSITY = 0.02  # mean RGB value above the sky

_RADII = (np.arange(RING_COUNT, dtype=np.float32) + 0.5) / RING_COUNT
_DIRECTIONS = np.exp(2j * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT).astype(np.complex64)
_POLAR_GRID = np.outer(_RADII, _DIRECTIONS).ravel()
_INTENSITY_WEIGHTS = np.array(BAND_WEIGHTS, np.float32) / (3 * SOFTENING)


class FramedStamp(NamedTuple):
    stamp: np.ndarray  # (gri, size, size), sky-subtracted
    relative_width: float  # as a fraction of the image's width
    matrix: np.ndarray  # (2, 3), from stamp to image coordinates, both from -1 to 1


def frame_galaxy(
    image: np.ndarray, size_px: int, centre: tuple[float, float] = (0, 0)
) -> FramedStamp | None:
    """Scale, rotate and mirror the source at `centre` to the standard frame.

    Parameters
    ----------
    image
        Square (gri, y, x) float32 surface brightness in nanomaggies per square arcsec. NaN counts
        as sky.
    size_px
        Width of the stamp.
    centre
        (x, y), from -1 to 1 across the image.

    Returns
    -------
    FramedStamp or None
        None if there is no source at `centre`.
    """
    x, y = _POLAR_GRID.real + centre[0], _POLAR_GRID.imag + centre[1]
    polar = sample_bilinear(resize_image(image, 2 * RING_COUNT), x, y)
    sky = compute_lower_medians(polar[:, -SKY_RING_COUNT * ANGLE_COUNT :])
    weighted = _INTENSITY_WEIGHTS @ _subtract_sky(polar, sky[:, None])
    intensity = SLOPE * np.arcsinh(weighted).reshape(RING_COUNT, ANGLE_COUNT)

    # The minimum of two opposite pixels excludes neighbours, but noise biases it below the sky.
    symmetric = np.minimum(intensity, np.roll(intensity, ANGLE_COUNT // 2, 1))
    symmetric -= symmetric[-SKY_RING_COUNT:].mean()
    radius = _find_petrosian_radius(symmetric.mean(1))
    if radius is None:
        return None

    # The m = 2 Fourier mode sets the rotation, and the m = 1 mode sets the flips.
    weights = _RADII * np.maximum(radius - _RADII, 0)
    major_axis_angle = float(np.angle(weights @ symmetric @ _DIRECTIONS**2)) / 2
    cos, sin = math.cos(major_axis_angle), math.sin(major_axis_angle)
    lopsidedness = weights @ intensity @ _DIRECTIONS * complex(cos, -sin)
    relative_width = STAMP_HALF_WIDTH_RADII * radius
    sx, sy = np.copysign(relative_width, [lopsidedness.real, lopsidedness.imag])
    matrix = np.array(
        [[cos * sx, -sin * sy, centre[0]], [sin * sx, cos * sy, centre[1]]], np.float32
    )

    image = _subtract_sky(image, sky[:, None, None])
    if (downsampled_size_px := round(size_px / relative_width)) < image.shape[-1]:
        image = resize_image(image, downsampled_size_px)  # warping alone would alias
    return FramedStamp(warp_gri(image, matrix, size_px), relative_width, matrix)


def _subtract_sky(values: np.ndarray, sky: np.ndarray) -> np.ndarray:
    difference = values - sky
    np.copyto(difference, 0, where=np.isnan(difference))
    return difference


def compute_lower_medians(samples: np.ndarray) -> np.ndarray:
    """Return the lower median of each row without its NaN, or 0 if it has nothing else."""
    ordered = np.sort(samples if samples.size else np.zeros((len(samples), 1), np.float32))
    counts = np.count_nonzero(ordered == ordered, axis=1)  # NaN sorts last
    medians = ordered[np.arange(len(ordered)), (counts - 1) // 2]
    return np.where(counts, medians, 0)


def _find_petrosian_radius(profile: np.ndarray) -> float | None:
    """Find the radius on an asinh-stretched profile, in which a bulge cannot dominate its disc."""
    interior_mean = (profile * _RADII).cumsum() / _RADII.cumsum()
    excess = profile - PETROSIAN_RATIO * interior_mean
    ring = int((excess < 0).argmax())
    if ring < 2 or interior_mean[ring] < MIN_SOURCE_INTENSITY:
        return None
    return float(_RADII[ring] - excess[ring] / (excess[ring] - excess[ring - 1]) / RING_COUNT)

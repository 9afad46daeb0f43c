"""Preparation of one band of one galaxy: cropping, normalisation and filling of missing pixels."""

import math
from dataclasses import dataclass

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.image.apertures import Moments, compute_radii
from splusdist.kernels.image.noise import SkyStatistics, measure_sky
from splusdist.kernels.image.regions import find_bounding_box
from splusdist.kernels.jit import Image, Mask, f32, kernel
from splusdist.kernels.morphometry.rotation import RotatedImage

QuantityValues = dict[str, float]

_HALF_SIZE_FACTOR = 1.25  # times the segment's larger dimension
_MIN_HALF_SIZE_PX = 24
_MIN_OUTER_SKY_PIXELS = 1000
_SKY_MARGIN_DIVISOR = 7  # of the segment's height + width
_OUTLIER_SIGMAS = 10
_MAX_VALUE = 1e12  # times the mean brightness: larger values encode missing data
_MIN_SIGMA = 1e-5  # times the mean brightness: keeps the weights of noise-free images finite
_CENTRE_TOLERANCE_PX = 0.1
_BLEND_SIGMAS = 2  # smaller residuals are treated as noise
_BLEND_ITERATIONS = 100  # converges in holes up to about 10 pixels wide, and decays in wider ones


class UnmeasurableError(Exception):
    """The galaxy cannot be measured in this band; `flag` is the reason."""

    def __init__(self, flag: Flag) -> None:
        self.flag = flag


@dataclass
class Cutout:
    """The pixels around one galaxy in one band. All arrays have the same (y, x) shape."""

    image: Image  # divided by `scale`; finite, since pixels outside `good_mask` are filled
    variance: Image  # of `image`
    good_mask: Mask  # observed pixels that belong to no neighbour
    bad_mask: Mask  # pixels without a usable value
    outlier_mask: Mask  # isolated outliers, such as cosmic rays
    segment: Mask
    sky: SkyStatistics
    scale: float  # the segment's mean absolute value, in the unit of the input
    y0: int  # the position of the first pixel in the input
    x0: int

    @property
    def sky_mask(self) -> Mask:
        """The good pixels outside the segment."""
        return self.good_mask & ~self.segment

    @classmethod
    def from_image(
        cls,
        image: np.ndarray,
        sigma: np.ndarray | float | None,
        segment: Mask,
        mask: Mask,
        required_box: tuple[slice, slice] | None = None,
    ) -> "Cutout":
        """Crop to 2.5 times the segment's larger dimension, at least 48 pixels, as statmorph does.

        Parameters
        ----------
        image
            (y, x) sky-subtracted pixels, NaN where bad.
        sigma
            The noise of a pixel in the unit of `image`, as a number or a map. If None, it is
            measured from the sky.
        segment, mask
            (y, x), True on the galaxy and on pixels to ignore.
        required_box
            (rows, columns) that the cut-out is enlarged to contain.

        Raises
        ------
        UnmeasurableError
            If the segment has no usable, non-zero pixel.
        """
        if not segment.any():
            is_covered = np.isfinite(image).any()
            raise UnmeasurableError(Flag.NO_SIGNAL if is_covered else Flag.NOT_COVERED)
        rows, columns = _compute_cutout_box(segment)
        if required_box:
            rows = _merge_slices(rows, required_box[0])
            columns = _merge_slices(columns, required_box[1])
        box = rows, columns
        pixels, mask, segment = image[box], mask[box], segment[box] & ~mask[box]
        bad_mask = ~np.isfinite(pixels)
        if isinstance(sigma, np.ndarray):
            sigma = sigma[box]
            bad_mask |= ~((sigma > 0) & (sigma < np.inf)) & (sigma != 0).any()

        segment_values = pixels[segment & ~bad_mask]
        if segment_values.size == 0:
            raise UnmeasurableError(Flag.NOT_COVERED if bad_mask.all() else Flag.RUINED)
        scale = float(np.abs(segment_values).mean(dtype=float))
        if scale == 0:
            raise UnmeasurableError(Flag.NO_SIGNAL)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = (pixels / scale).astype(f32, order="C", copy=False)
        bad_mask |= np.abs(scaled) > _MAX_VALUE
        good_mask = ~(bad_mask | mask)
        np.copyto(scaled, 0, where=~good_mask)

        sky = measure_sky(scaled, _select_outer_sky(good_mask, segment))
        sigma = sky.sigma if sigma is None else sigma / scale
        variance = np.empty_like(scaled)
        variance[...] = np.square(np.clip(sigma, _MIN_SIGMA, _MAX_VALUE))
        np.copyto(variance, 1, where=bad_mask)
        outlier_mask = _find_outliers(scaled, variance) & good_mask
        good_mask &= ~outlier_mask

        y0, x0 = rows.start, columns.start
        cutout = cls(
            scaled, variance, good_mask, bad_mask, outlier_mask, segment, sky, scale, y0, x0
        )
        if not good_mask.all():
            cutout._fill_holes()
        return cutout

    def _fill_holes(self) -> None:
        """Fill each missing pixel from its reflection about the centre, or else its ring's mean.

        Zeros would lower the flux and raise Gini. Statistics that compare pixels (asymmetries, the
        Sérsic fit) exclude the missing ones instead.
        """
        self.image[self.outlier_mask] = 0
        moments = Moments.from_image(self.image, self.segment & self.good_mask)
        if not moments.flux > 0:
            return
        ellipse = moments.to_ellipse()
        # A hole biases the centroid, but not the centre of symmetry.
        radius = 2 * math.sqrt(max(moments.xx + moments.yy, 1))
        if not self.good_mask[ellipse.get_bounding_box(radius, self.image.shape)].all():
            rotated = RotatedImage(
                self.image, self.good_mask, ellipse.to_circle(), radius, radius / 3
            )
            ellipse = moments.to_ellipse(rotated.find_symmetry_centre(radius, _CENTRE_TOLERANCE_PX))
        radii = compute_radii(ellipse, *self.image.shape)
        sum_y, sum_x = round(2 * ellipse.y), round(2 * ellipse.x)
        _fill_missing_pixels(self.image, self.good_mask, self.segment, radii, sum_y, sum_x)
        _blend_reflected_pixels(
            self.image, self.variance, self.good_mask, self.bad_mask, self.segment, sum_y, sum_x
        )


def _select_outer_sky(good_mask: Mask, segment: Mask) -> Mask:
    """Exclude a margin around the segment, which contains faint flux, if enough sky remains."""
    rows, columns = find_bounding_box(segment)
    margin = (rows.stop - rows.start + columns.stop - columns.start) // _SKY_MARGIN_DIVISOR
    outer_mask = good_mask.copy()
    outer_mask[find_bounding_box(segment, margin)] = False
    if np.count_nonzero(outer_mask) > _MIN_OUTER_SKY_PIXELS:
        return outer_mask
    return good_mask & ~segment


def _merge_slices(first: slice, second: slice) -> slice:
    return slice(min(first.start, second.start), max(first.stop, second.stop))


def _compute_cutout_box(segment: Mask) -> tuple[slice, slice]:
    rows, columns = find_bounding_box(segment)
    height, width = rows.stop - rows.start, columns.stop - columns.start
    y, x = rows.start + height // 2, columns.start + width // 2
    half_size = max(int(_HALF_SIZE_FACTOR * max(height, width)), _MIN_HALF_SIZE_PX)
    return slice(max(y - half_size, 0), y + half_size), slice(max(x - half_size, 0), x + half_size)


@kernel
def _find_outliers(image: Image, variance: Image) -> Mask:
    """Find pixels 10σ from their neighbours' mean, by both the neighbours' scatter and the noise.

    The highest of the 8 neighbours is excluded, so that a two-pixel hit is detected too.
    """
    ny, nx = image.shape
    outlier_mask = np.zeros((ny, nx), np.bool_)
    for y in range(1, ny - 1):
        previous_row, row, next_row = image[y - 1], image[y], image[y + 1]
        row_variance, is_outlier = variance[y, 1:], outlier_mask[y, 1:]
        for x in range(nx - 2):
            # The 8 neighbours are scalars a to h, so that the loop vectorises.
            a, b, c, d = previous_row[x], previous_row[x + 1], previous_row[x + 2], row[x]
            e, f, g, h = row[x + 2], next_row[x], next_row[x + 1], next_row[x + 2]
            highest = max(max(max(a, b), max(c, d)), max(max(e, f), max(g, h)))
            a, b, c, d = a - highest, b - highest, c - highest, d - highest
            e, f, g, h = e - highest, f - highest, g - highest, h - highest
            mean = (a + b + c + d + e + f + g + h) * f32(1 / 7)
            square_sum = a * a + b * b + c * c + d * d + e * e + f * f + g * g + h * h
            mean_square = square_sum * f32(1 / 7)
            # The factor under 1 keeps the difference above its rounding error.
            local_variance = max(mean_square - f32(0.9999) * mean * mean, row_variance[x])
            excess = row[x + 1] - highest - mean
            is_outlier[x] = excess * excess > f32(_OUTLIER_SIGMAS**2) * local_variance
    return outlier_mask


@kernel
def _fill_missing_pixels(
    image: Image, good_mask: Mask, segment: Mask, radii: Image, sum_y: int, sum_x: int
) -> None:
    """Fill `image` and extend `segment` in place; (y, x) reflects to (sum_y - y, sum_x - x)."""
    ny, nx = image.shape
    ring_count = max(ny, nx)
    totals, pixel_counts = np.zeros(ring_count + 1), np.zeros(ring_count + 1)
    for y in range(ny):
        for x in range(nx):
            ring = min(int(radii[y, x]), ring_count)
            totals[ring] += image[y, x]
            pixel_counts[ring] += good_mask[y, x]
    means = np.zeros(ring_count + 1)
    for ring in range(ring_count - 1, -1, -1):
        means[ring] = totals[ring] / pixel_counts[ring] if pixel_counts[ring] else means[ring + 1]
    for y in range(ny):
        for x in range(nx):
            if good_mask[y, x]:
                continue
            j, i = sum_y - y, sum_x - x
            if 0 <= j < ny and 0 <= i < nx and good_mask[j, i] and segment[j, i]:
                image[y, x], segment[y, x] = image[j, i], True
            else:
                image[y, x] = means[min(int(radii[y, x]), ring_count)]


@kernel
def _blend_reflected_pixels(
    image: Image,
    variance: Image,
    good_mask: Mask,
    bad_mask: Mask,
    segment: Mask,
    sum_y: int,
    sum_x: int,
) -> None:
    """Make the bad pixels that were filled by reflection continuous with adjacent good pixels.

    The reflection about (sum_y / 2, sum_x / 2) is biased if the galaxy is lopsided or the centre is
    inexact. Its residual I - I180 is known on the border of a hole, and is interpolated inwards by
    Jacobi iterations of Laplace's equation. It is first shrunk (non-negative garrote), so that
    faint galaxies gain no noise. Masked neighbours are not blended, because the border of their
    mask contains their flux.
    """
    ny, nx = image.shape
    ys, xs = np.nonzero(bad_mask & segment)
    if ys.size == 0:
        return
    residual, has_reflection = np.zeros((ny + 2, nx + 2)), np.zeros((ny + 2, nx + 2), np.bool_)
    for y in range(max(sum_y - ny + 1, 0), min(sum_y + 1, ny)):
        for x in range(max(sum_x - nx + 1, 0), min(sum_x + 1, nx)):
            j, i = sum_y - y, sum_x - x
            if good_mask[j, i] and (good_mask[y, x] or (bad_mask[y, x] and segment[j, i])):
                has_reflection[y + 1, x + 1] = True  # both arrays are padded by one pixel
                difference = image[y, x] - image[j, i]
                threshold = _BLEND_SIGMAS**2 * (variance[y, x] + variance[j, i])
                if good_mask[y, x] and difference**2 > threshold:
                    residual[y + 1, x + 1] = difference - threshold / difference
    corrections = np.zeros(ys.size)
    for _ in range(_BLEND_ITERATIONS):
        for k in range(ys.size):
            y, x = ys[k] + 1, xs[k] + 1
            if has_reflection[y, x]:
                total, count = 0.0, 0
                for j, i in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                    total += residual[j, i]
                    count += has_reflection[j, i]
                corrections[k] = total / max(count, 1)
        for k in range(ys.size):
            residual[ys[k] + 1, xs[k] + 1] = corrections[k]
    for k in range(ys.size):
        image[ys[k], xs[k]] += corrections[k]
